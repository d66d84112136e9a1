import re
import subprocess
import sys
from pathlib import Path

from helpers import ENVIRONMENT

ROOT = Path(__file__).parent.parent


def test_the_settings_page_is_current():
    written = subprocess.check_output([sys.executable, ROOT / "docs/tools/reference.py"], text=True)
    assert (ROOT / "docs/settings.md").read_text() == written, "run `make docs`"


def test_the_python_example_runs(tmp_path):
    (example,) = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL
    )
    shown = subprocess.check_output([sys.executable, "-c", example], cwd=tmp_path, env=ENVIRONMENT)
    assert -21 <= float(shown) <= 21
