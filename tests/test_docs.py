import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import ENVIRONMENT, rlcli

ROOT = Path(__file__).parent.parent


def block(page, language, naming=""):
    """The page's last one that names this."""
    blocks = re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / "docs" / page).read_text())
    return [each for each in blocks if naming in each][-1]


def follow(page, module, folder):
    (folder / module).write_text(block(page, "python", "class "))
    for command in block(page, "sh", module).splitlines():
        shown = rlcli(*shlex.split(command)[1:], cwd=folder).stdout
    return json.loads(shown)


@pytest.mark.slow
def test_the_guide_to_your_own_jax_game_learns_it(tmp_path):
    assert follow("compiled.md", "rope.py", tmp_path)["mean"] == 100


@pytest.mark.slow
def test_the_guide_to_several_players_learns_its_game(tmp_path):
    assert follow("players.md", "nim.py", tmp_path)["wins"] > 90


@pytest.mark.slow
def test_the_tutorial_leads_to_a_verdict_and_an_onnx_file(tmp_path):
    """Its race is given less time. What that learns depends on the machine, so is not checked."""
    page, shown = (ROOT / "docs/tutorial.md").read_text(), ""
    (tmp_path / "greenhouse.py").write_text(block("tutorial.md", "python", "class Greenhouse"))
    for command in re.findall(r"(?m)^\$ rlcli (.*)", page):
        words = shlex.split(re.sub(r"seconds \d+", "seconds 25", command))
        shown += rlcli(*words, cwd=tmp_path).stdout
    (record,) = tmp_path.glob("runs/*/run.json")
    assert json.loads(record.read_text())["verdict"]
    assert re.search("The baseline .* on the same episodes", page)[0] in shown
    example = [sys.executable, "-c", block("tutorial.md", "python", "onnxruntime")]
    assert 0 <= float(subprocess.check_output(example, cwd=tmp_path, env=ENVIRONMENT)) <= 10


@pytest.mark.parametrize("page", ["options", "settings", "results"])
def test_a_generated_page_is_current(page):
    written = subprocess.check_output([sys.executable, ROOT / f"docs/tools/{page}_page.py"])
    assert (ROOT / f"docs/{page}.md").read_bytes() == written, "run `make docs`"


@pytest.mark.parametrize("page", [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))])
def test_every_link_leads_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\(([^#):]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.slow
@pytest.mark.parametrize("page", ["python.md", "extending.md"])
def test_the_python_example_learns(tmp_path, page):
    """Random play scores about 22 on CartPole."""
    example = block(page, "python")
    shown = subprocess.check_output([sys.executable, "-c", example], cwd=tmp_path, env=ENVIRONMENT)
    assert float(shown) >= 200
