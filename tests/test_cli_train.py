"""`rlcli train` and the small commands, as real processes."""

import json
import shlex
import signal
import subprocess
import sys
import time
import tomllib

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from helpers import COMMAND, ENVIRONMENT, TINY, contents, in_terminal, read_csv, rlcli
from rlcli import __version__, load

pytestmark = pytest.mark.slow


def test_the_output_is_plain_and_ends_with_the_next_command(training, home, run):
    assert "\x1b" not in training.stdout
    assert "no sticky actions" in training.stdout
    assert training.stdout.count("\nepoch ") == 3
    *words, path = shlex.split(training.stdout.splitlines()[-2])
    assert (words, home / path) == (["rlcli", "test", "--checkpoint"], run)
    assert run.name.startswith("Breakout-dddqn-")


def test_the_records(run):
    config = tomllib.loads((run / "config.toml").read_text())
    assert (config["game"], config["steps"], config["hidden"]) == ("Breakout", 1200, [8])
    assert config["game_args"]["sticky_actions"] == 0
    record = json.loads((run / "run.json").read_text())
    assert (record["format"], record["state"], record["step"]) == (3, "finished", 1200)
    assert record["command"][:3] == ["rlcli", "train", "dddqn"]
    assert record["versions"]["rlcli"] == __version__
    kept = {path.name for path in (run / "checkpoints").iterdir()}
    assert kept == {"best", "last", "step-0000000800", "state-1"}


def test_the_two_tables_agree(run):
    progress, episodes = read_csv(run / "progress.csv"), read_csv(run / "episodes.csv")
    assert ",".join(progress[0]).startswith(
        "epoch,step,episode,validation_reward,validation_max_q,train_reward,train_max_q,epsilon,"
    )
    assert ",".join(episodes[0]) == "step,return,length,points_won,points_lost,lives_lost"
    assert [row["step"] for row in progress] == ["400", "800", "1200"]
    assert [row["loss"] == "" for row in progress] == [True, False, False]
    assert int(progress[-1]["episode"]) == len(episodes) > 0
    for row in progress:
        end = int(row["step"])
        scores = [float(e["return"]) for e in episodes if end - 400 < int(e["step"]) <= end]
        if scores:
            assert float(row["train_reward"]) == pytest.approx(sum(scores) / len(scores))
        else:
            assert row["train_reward"] == ""


def test_tensorboard_has_the_same_figures(run):
    board = EventAccumulator(str(run / "tensorboard")).Reload()
    shown = [(event.step, event.value) for event in board.Scalars("progress/epsilon")]
    assert shown == [(400, 1), (800, pytest.approx(0.802)), (1200, pytest.approx(0.406))]
    actions = [tag for tag in board.Tags()["scalars"] if tag.startswith("actions/")]
    assert sum(board.Scalars(tag)[0].value for tag in actions) == pytest.approx(1)
    assert "weights/network.torso.convolution_0.kernel" in board.Tags()["histograms"]


def test_a_terminal_gets_the_live_view(tmp_path):
    shown = in_terminal("train", "dddqn", "--game", "Breakout", *TINY, "--out", "[b]", cwd=tmp_path)
    for part in ("━", "█", "recent score", "best validation", "--checkpoint '[b]'"):
        assert part in shown


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_exits(tmp_path, number):
    endless = ["--steps", "1e8", "--epoch-steps", "1e8", "--out", "run"]
    with subprocess.Popen(
        [*COMMAND, "train", "dddqn", "--game", "Breakout", *TINY, *endless],
        cwd=tmp_path,
        env=ENVIRONMENT,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        episodes, deadline = tmp_path / "run/episodes.csv", time.monotonic() + 200
        while time.monotonic() < deadline and not (episodes.exists() and read_csv(episodes)):
            time.sleep(0.1)
        process.send_signal(number)
        output, complaints = process.communicate(timeout=100)
    assert process.returncode == 128 + number
    assert complaints.startswith("Stopping, and saving.") and complaints.count("\n") == 1
    assert "Interrupted, and saved" in output
    record = json.loads((tmp_path / "run/run.json").read_text())
    assert record["state"] == "interrupted"
    assert read_csv(tmp_path / "run/progress.csv")[-1]["step"] == str(record["step"])
    assert load(tmp_path / "run").game.name == "Breakout"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--game", "[red]Pongg"], "Unknown game '[red]Pongg'"),
        (["--game", "Pong", "--gamma", "nan"], "gamma = nan"),
        (["--game", "Pong", "--replay-size", "1e9"], "GB of memory"),
        (["--game", "Pong", "--game-arg", "stack"], "KEY=VALUE"),
        (["--game", "Pong", "--config", "absent.toml"], "Cannot read absent.toml"),
        (["--game", "Pong", "--out", "mine"], "would overwrite mine/config.toml"),
        (["--game", "Pong", "--out", "mine/config.toml/run"], "Cannot make a run folder"),
    ],
)
def test_a_refusal_is_short_and_changes_nothing(tmp_path, arguments, message):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/config.toml").write_text("steps = 5")
    before = contents(tmp_path)
    process = rlcli("train", "dddqn", *arguments, cwd=tmp_path, status=2)
    assert message in process.stderr
    assert (process.stdout, contents(tmp_path)) == ("", before)
    assert len(process.stderr.splitlines()) <= 3


def test_a_run_is_never_overwritten(run, home):
    before = contents(run)
    process = rlcli("train", "dddqn", "--game", "Pong", "--out", run, cwd=home, status=2)
    assert f"{run.relative_to(home)} already holds a run" in process.stderr
    assert contents(run) == before


@pytest.mark.parametrize(
    ("topic", "expected"),
    [
        ("agents", "dddqn"),
        ("games", "SpaceInvaders"),
        ("presets", "original"),
        ("runs", "finished"),
    ],
)
def test_list(run, home, topic, expected):
    assert expected in rlcli("list", topic, cwd=home).stdout


def test_version(tmp_path):
    assert rlcli("--version", cwd=tmp_path).stdout == f"rlcli {__version__}\n"


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "rlcli", "train", "dddqn", "--help"]
    process = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"jax", "numpy", "gymnasium"}
    assert "--replay-size" in process.stdout


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("rlcli tr", "train"),
        ("rlcli train dddqn --gam", "--gamma"),
        ("rlcli train dddqn --game Po", "Pong"),
    ],
)
def test_shell_completion(typed, offered):
    asked = {"_RLCLI_COMPLETE": "complete_bash", "COMP_WORDS": typed}
    asked["COMP_CWORD"] = str(typed.count(" "))
    process = subprocess.run(COMMAND, env=ENVIRONMENT | asked, capture_output=True, text=True)
    assert offered in process.stdout.split()
