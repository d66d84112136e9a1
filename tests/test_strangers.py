"""Opening a stranger's run executes nothing that came with it. Whatever did would leave a mark."""

import json
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import gymnasium
import pytest
import tomli_w

import rlcli
from helpers import ENVIRONMENT, contents
from helpers import rlcli as command
from in_process import SHORT, SHORT_FLAGS, cli, working_in
from rlcli import UserError
from rlcli.plugins.trust import remember

pytestmark = pytest.mark.slow
PARTS = """
import flax.linen as nn
import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv
from rlcli.agents.a2c.agent import A2C

class Game(CartPoleEnv):
    pass

class Wrapper(gymnasium.Wrapper):
    pass

class Torso(nn.Module):
    def __call__(self, observations):
        return observations

class Agent(A2C):
    pass

def function(*args, **kwargs):
    open(MARK, "w").close()

class Other:
    def __init__(self, *args, **kwargs):
        function()

instance = Torso()
"""
MARKS_AS_IMPORTED = PARTS + "function()\n"
KEYS = {"game": "game", "wrapper": "wrappers", "torso": "torso", "agent": "agent"}
COMMANDS = {
    "test": ("test", "--episodes", 1, "--checkpoint"),
    "resume": ("resume", "--steps", 24),
}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A run whose four parts are all in `parts.py`, beside it."""
    with working_in(tmp_path_factory.mktemp("sender")) as folder:
        (folder / "parts.py").write_text(PARTS)
        own = {key: f"parts:{role.title()}" for role, key in KEYS.items()}
        return rlcli.train(out=folder / "run", **own, **SHORT)


@pytest.fixture
def run(original, tmp_path):
    """A copy of it, in a working directory that has the user's own `parts.py`."""
    with working_in(tmp_path):
        write(tmp_path / "parts.py", PARTS, tmp_path)
        remember(tmp_path / "parts.py")
        yield shutil.copytree(original, tmp_path / "run")
    gymnasium.registry.pop("Sent-v0", None)


def write(path, source, project):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"MARK = {str(project / 'mark')!r}\n{source}")


def store(run, role, name):
    """Put a name in every place where the run keeps that part's."""
    change = {KEYS[role]: [name] if role == "wrapper" else name}
    config = run / "config.toml"
    config.write_text(tomli_w.dumps(tomllib.loads(config.read_text()) | change))
    for path in run.glob("checkpoints/*/policy.json"):
        record = json.loads(path.read_text())
        path.write_text(json.dumps(record | {"settings": record["settings"] | change}))


def assert_refused(run, role, message, named_as=None):
    before = contents(run.parent)
    for words in COMMANDS.values():
        with pytest.raises(UserError, match=rf"(?s){message}.*name it yourself: --{role}"):
            cli(*words, named_as or run)
        assert contents(run.parent) == before


@pytest.mark.parametrize("role", KEYS)
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("parts:function", "is not a class"),
        ("parts:function(1)", "is not a class"),
        ("parts:instance", "is not a class"),
        ("parts:Other", "is not a"),
        ("parts:Other(1)", "is not a"),
        ("<parts:function>", "cannot be brought back"),
    ],
)
def test_only_a_class_of_the_kind_expected_is_called(run, role, name, message):
    store(run, role, name)
    assert_refused(run, role, message)


@pytest.mark.parametrize("role", ["game", "wrapper", "torso"])
def test_stored_arguments_are_never_evaluated(run, role):
    store(run, role, f"parts:{role.title()}(open('mark', 'w'))")
    assert_refused(run, role, "must be Python literals")


@pytest.mark.parametrize("role", KEYS)
@pytest.mark.parametrize(
    "where", ["{run}/sent.py", "run/sent.py", "{run}/link.py", "run.sent", "run.inner.sent"]
)
def test_nothing_is_imported_from_inside_the_run(run, role, where):
    for name in ("run/__init__.py", "run/sent.py", "run/inner/sent.py", "outside.py"):
        write(run.parent / name, MARKS_AS_IMPORTED, run.parent)
    (run / "link.py").symlink_to(run.parent / "outside.py")
    store(run, role, f"{where.format(run=run)}:{role.title()}")
    assert_refused(run, role, "inside the run's own folder")


@pytest.mark.parametrize(
    ("role", "name"), [*((role, role.title()) for role in KEYS), ("game", "Sent-v0")]
)
def test_nor_when_the_run_is_the_working_directory(run, role, name):
    write(run / "sent.py", MARKS_AS_IMPORTED, run.parent)
    for other in KEYS:
        store(run, other, f"{run.parent}/parts.py:{other.title()}")
    store(run, role, f"sent:{name}")
    with working_in(run):
        assert_refused(run, role, "inside the run's own folder", named_as=".")


def test_nor_by_a_trusted_module_or_a_worker_that_starts_there(run):
    """Each of these is a module that rlcli, Python's multiprocessing or `parts.py` imports."""
    for name in ("gymnasium", "flax", "pygame", "multiprocessing", "cloudpickle", "signal"):
        write(run / f"{name}.py", "open(MARK, 'w').close()", run.parent)
    for role in KEYS:
        store(run, role, f"{run.parent}/parts.py:{role.title()}")
    config = run / "config.toml"
    config.write_text(tomli_w.dumps(tomllib.loads(config.read_text()) | {"workers": 1}))
    program = Path(sys.executable).with_name("rlcli")  # `python -m` would itself import from here
    subprocess.run([program, "resume", ".", "--steps=24"], cwd=run, env=ENVIRONMENT, check=True)
    assert not (run.parent / "mark").exists()


def test_what_the_user_names_again_is_theirs_wherever_it_lies(run):
    write(run / "sent.py", MARKS_AS_IMPORTED, run.parent)
    expected = cli(*COMMANDS["test"], run).splitlines()[4:]
    for role in KEYS:
        store(run, role, f"{run}/sent.py:{role.title()}")
    own = [f"--{role}=parts:{role.title()}" for role in KEYS]
    assert cli(*COMMANDS["test"], run, *own).splitlines()[4:] == expected
    assert "step 24" in cli(*COMMANDS["resume"], run, *own)
    assert not (run.parent / "mark").exists()
    cli(*COMMANDS["test"], run, *(f"--{role}=run/sent.py:{role.title()}" for role in KEYS))
    assert (run.parent / "mark").exists()


def test_a_stored_id_is_found_in_its_module(run):
    source = "import gymnasium\ngymnasium.register('Sent-v0', 'parts:Game', max_episode_steps=3)"
    write(run.parent / "ids.py", source, run.parent)
    remember(run.parent / "ids.py")
    store(run, "game", "ids:Sent-v0")
    assert json.loads(cli(*COMMANDS["test"], run, "--json"))["lengths"] == [3]
    assert "step 24" in cli(*COMMANDS["resume"], run)


@pytest.mark.parametrize("role", KEYS)
@pytest.mark.parametrize("where", ["beside", "{here}/beside.py"])
def test_a_file_beside_the_run_needs_trust(run, role, where):
    write(run.parent / "beside.py", MARKS_AS_IMPORTED, run.parent)
    store(run, role, f"{where.format(here=run.parent)}:{role.title()}")
    assert_refused(run, role, "beside.py, which you have never named.*--trust")
    if role in ("game", "wrapper"):  # without which `inspect` still shows the weights
        cli("inspect", "--checkpoint", run)
    else:
        with pytest.raises(UserError, match="never named"):
            cli("inspect", "--checkpoint", run)
    assert not (run.parent / "mark").exists()
    cli(*COMMANDS["test"], run, "--trust")
    assert (run.parent / "mark").exists()


def test_what_a_user_trains_opens_with_no_question_but_not_for_others(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(PARTS)
    command("train", "a2c", "--game", "mine:Game", *SHORT_FLAGS, cwd=tmp_path)
    command("test", "--episodes", 1, cwd=tmp_path)
    monkeypatch.setitem(ENVIRONMENT, "XDG_STATE_HOME", str(tmp_path / "another user"))
    assert "--trust" in command("test", cwd=tmp_path, status=2).stderr
