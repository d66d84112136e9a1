import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

from helpers import ENVIRONMENT, rlcli

ROOT = Path(__file__).parent.parent


def block(page, language):
    """The page's last one."""
    return re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / "docs" / page).read_text())[-1]


def follow(page, module, folder):
    (folder / module).write_text(block(page, "python"))
    for command in block(page, "sh").splitlines():
        shown = rlcli(*shlex.split(command)[1:], cwd=folder).stdout
    return json.loads(shown)


def test_the_guide_to_your_own_jax_game_learns_it(tmp_path):
    assert follow("compiled.md", "rope.py", tmp_path)["mean"] == 100


def test_the_guide_to_your_own_environment_learns_it(tmp_path):
    assert follow("own-environment.md", "corridor.py", tmp_path)["metrics"] == {"wasted": 0}


def test_the_settings_page_is_current():
    written = subprocess.check_output([sys.executable, ROOT / "docs/tools/reference.py"], text=True)
    assert (ROOT / "docs/settings.md").read_text() == written, "run `make docs`"


def test_the_python_example_runs(tmp_path):
    example = block("python.md", "python")
    shown = subprocess.check_output([sys.executable, "-c", example], cwd=tmp_path, env=ENVIRONMENT)
    assert -21 <= float(shown) <= 21
