"""A stranger's run of Synthesis executes nothing, and reaches no file outside itself."""

import json
import re
import shlex
import shutil
import tomllib
from base64 import b64encode
from pathlib import Path

import pytest
import tomli_w

from helpers import contents
from rlcli import UserError
from rlcli.cli.app import app
from rlcli.plugins.trust import UntrustedRun
from rlcli.synthesis import Synthesis
from rlcli.synthesis.programs import abc_program
from rlcli.synthesis.settings import USUAL
from synthesis import ALU, result_of

slow = pytest.mark.slow
COMMANDS = {
    "test": ["test", "--checkpoint", "run", "--episodes", "1"],
    "inspect": ["inspect", "--checkpoint", "run", "--step", "1", "--npz", "layers.npz"],
    "compare": ["compare", "run", "--episodes", "1"],
    "resume": ["resume", "run"],
}
each_command = pytest.mark.parametrize("command", COMMANDS)


def call(command, *more):
    assert not app([*COMMANDS[command], *more], standalone_mode=False)


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    shutil.unpack_archive(Path(__file__).parent / "stored/format-1-states.zip", folder)
    return folder / "alu-a2c"


@pytest.fixture
def run(released, tmp_path, monkeypatch):
    """A run that a release left at step 128 of 256, as `run` in the working directory."""
    monkeypatch.chdir(tmp_path)
    return Path(shutil.copytree(released, tmp_path / "run"))


@pytest.fixture
def marker(tmp_path):
    return tmp_path / "marker"


def program(path, marker):
    """Write a program that makes the marker file, and then is ABC."""
    path.write_text(f'#!/bin/sh\ntouch "{marker}"\nexec "{abc_program(None)}" "$@"\n')
    path.chmod(0o755)
    return str(path)


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def store(run, **args):
    """Put game arguments wherever the run keeps them."""
    config = tomllib.loads((run / "config.toml").read_text())
    config["game_args"] |= args
    (run / "config.toml").write_text(tomli_w.dumps(config))
    for path in run.glob("checkpoints/*/policy.json"):
        edit_json(path, lambda policy: policy["settings"]["game_args"].update(args))


def refusal(command, run):
    """Return why the command refuses the run, which it must leave as it was."""
    before = contents(run)
    with pytest.raises(UserError) as caught:
        call(command)
    assert contents(run) == before
    return str(caught.value)


@pytest.mark.parametrize(
    "args",
    [
        {"abc": "yosys-abc", "yosys": "yosys"},
        {"abc": "/opt/eda/berkeley-abc", "yosys": "/opt/eda/yosys-0.40"},
        {"abc": abc_program(None), "yosys": None},
        {"transformations": [*USUAL, "resyn2"]},
        {"transformations": "rewrite -l;;dc2 -b,&get; &deepsyn -T 1.5; &put"},
    ],
)
def test_stored_arguments_that_execute_nothing_are_allowed(args, tmp_path):
    Synthesis.check_stored(args, UntrustedRun(tmp_path))


@pytest.mark.parametrize(
    "args",
    [
        *({"abc": name} for name in ("sh", "/opt/abc/run", "abc.sh", "not-abc", "abc\n", "yosys")),
        *({"yosys": name} for name in ("python", "yosys-abc", "yosys-smtbmc")),
        *(
            {"transformations": ["balance", commands]}
            for commands in (
                *("source design.aig", "balance;source 1", "alias balance source", "show"),
                *("starter -C 1 2", "&stochsyn", "load_plugin 1 2", "write 1", "if -S script"),
                *("balance; !ls", "balance\n!ls"),
            )
        ),
        {"transformations": "balance,source design.aig"},
    ],
    ids=str,
)
def test_any_other_stored_program_or_command_is_refused(args, tmp_path):
    with pytest.raises(UserError, match=f"game argument {next(iter(args))}"):
        Synthesis.check_stored(args, UntrustedRun(tmp_path))


def test_no_link_or_path_variable_leads_to_a_program_in_the_run(run, marker, monkeypatch):
    program(run / "abc", marker)
    Path("abc").symlink_to(run / "abc")
    (run / "yosys-abc").symlink_to(abc_program(None))
    monkeypatch.setenv("PATH", "run")
    for name in ("abc", "./abc", "run/yosys-abc", "elsewhere/../run/abc"):
        with pytest.raises(UserError, match="inside the run's own folder"):
            Synthesis.check_stored({"abc": name}, UntrustedRun(run))


@slow
@each_command
@pytest.mark.parametrize("key", ["abc", "yosys"])
def test_a_stored_program_is_not_run(command, key, run, marker):
    shutil.rmtree(run / "best")  # so that Yosys would be needed
    for path, cause in {run / key: "inside the run", run.parent / "tool": "by name"}.items():
        store(run, design=str(ALU), **{key: program(path, marker)})
        message = refusal(command, run)
        assert cause in message and f"--game-arg {key}={path}" in message
    assert not marker.exists()


@slow
@each_command
def test_a_stored_transformation_runs_no_script(command, run, marker):
    (run / "best/registers.v").write_text(f"!touch {marker}\n")  # it is copied to ABC's folder
    store(run, transformations=[f"source -s registers.v; echo {n}" for n in range(len(USUAL))])
    assert "not know that 'source -s registers.v' only changes" in refusal(command, run)
    store(run, transformations=list(USUAL), top=f"alu; exec -- touch {marker}")
    assert "Bad game argument top" in refusal(command, run)
    assert not marker.exists()


@slow
@each_command
def test_an_argument_that_the_user_names_again_is_used(command, run, marker):
    store(run, abc=program(run / "tool", marker))
    call(command, "--game-arg", "abc=run/tool")
    assert marker.exists()


@slow
def test_the_remedy_of_a_refusal_works_as_it_is_printed(run):
    store(run, transformations=[*USUAL[:-1], "balance; echo unlisted"])
    shutil.rmtree(run / "checkpoints")  # so that it starts again, with those transformations
    edit_json(run / "run.json", lambda record: record.update(saved_step=None))
    remedy = re.search(r"(--game-arg .*), or game_args", refusal("resume", run))[1]
    call("resume", *shlex.split(remedy))
    assert result_of(run)["equivalent"]


@slow
def test_a_run_of_the_present_format_is_held_to_the_same_rule(run, marker, capsys):
    call("resume")
    store(run, abc=program(run / "abc", marker))
    assert all("inside the run" in refusal(each, run) for each in ("test", "compare", "resume"))
    call("inspect")  # the layers need no game
    assert "inside the run" in capsys.readouterr().err
    assert not marker.exists()


@slow
def test_a_stored_program_is_not_run_when_the_user_names_another(run, marker):
    store(run, abc=program(run / "tool", marker), transformations=[*USUAL[:-1], "source 1"])
    others = f"abc={abc_program(None)}", f"transformations={','.join(USUAL)}"
    call("test", *(f"--game-arg={each}" for each in others))
    assert not marker.exists()


@slow
def test_a_stored_abc_from_outside_the_run_is_used(run, marker):
    store(run, abc=program(run.parent / "abc", marker))
    call("test")
    assert marker.exists()


@slow
@pytest.mark.parametrize("forged", ["command", "file", "content", "sequence", "random"])
def test_a_forged_state_reaches_no_command_and_no_file(forged, run, marker):
    def forge(state):
        search, escape = state["facts"]["engine"]["games"], f"design.aig; !touch {marker}"
        if forged == "command":
            for env in search["envs"]:
                env["route"][0][-1][0] = env["seen"][-1][0] = escape
        elif forged == "file":
            search["files"][str(marker)] = ""
        elif forged == "content":
            search["files"]["registers.v"] = b64encode(b"module forged; endmodule").decode()
        elif forged == "sequence":
            search["best"][1][0] = f"!touch {marker}"
        else:
            search["envs"][0]["random"] = {}

    edit_json(run / "checkpoints/state-1/state.json", forge)
    before = contents(run / "best")
    with pytest.raises(UserError, match="saved state is damaged"):
        call("resume")
    assert not marker.exists() and contents(run / "best") == before


@slow
@each_command
def test_a_link_out_of_the_run_is_not_read(command, run):
    Path("private.v").write_text("private")
    (run / "best/registers.v").symlink_to(run.parent / "private.v")
    assert "registers.v is a link" in refusal(command, run)
    (run / "best/registers.v").unlink()
    (run / "best").rename("outside")
    (run / "best").symlink_to(run.parent / "outside")
    assert "best is a link" in refusal(command, run)


@slow
def test_a_resumed_run_writes_through_no_link_and_executes_none_of_its_results(run, marker):
    escape = f"balance; !touch {marker}"
    edit_json(run / "best/result.json", lambda r: r["best"].update(sequence=[escape], area=1))
    (run / "best/rebuild.abc").write_text(escape)
    for name in ("proof.log", ".result.json.new", ".design.aig.new"):
        (run / "best" / name).unlink(missing_ok=True)
        (run / "best" / name).symlink_to(marker)
    store(run, design=f"/absent/x; !touch {marker}.v")
    call("resume")
    assert not marker.exists() and result_of(run)["equivalent"]
