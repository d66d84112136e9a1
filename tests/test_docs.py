import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

from helpers import ENVIRONMENT, rlcli

ROOT = Path(__file__).parent.parent


def block(page, language):
    (only,) = re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / "docs" / page).read_text())
    return only


def test_the_guide_to_your_own_environment_learns_it(tmp_path):
    (tmp_path / "corridor.py").write_text(block("own-environment.md", "python"))
    for command in block("own-environment.md", "sh").splitlines():
        shown = rlcli(*shlex.split(command)[1:], cwd=tmp_path).stdout
    assert json.loads(shown)["metrics"] == {"wasted": 0}


def test_the_settings_page_is_current():
    written = subprocess.check_output([sys.executable, ROOT / "docs/tools/reference.py"], text=True)
    assert (ROOT / "docs/settings.md").read_text() == written, "run `make docs`"


def test_the_python_example_runs(tmp_path):
    example = block("python.md", "python")
    shown = subprocess.check_output([sys.executable, "-c", example], cwd=tmp_path, env=ENVIRONMENT)
    assert -21 <= float(shown) <= 21
