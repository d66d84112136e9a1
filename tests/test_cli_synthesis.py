"""Synthesis from the command line, with every agent."""

import json
import shutil
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

import rlcli as api
from helpers import COMMAND, ENVIRONMENT, read_csv, rlcli
from rlcli.synthesis.programs import abc_program
from rlcli.synthesis.search import RESTRUCTURINGS
from synthesis import ALU, CIRCUITS, result_of

pytestmark = pytest.mark.slow
TRAIN = ["train", "a2c", "--game", "Synthesis", "--out", "run", "--game-arg", "length=6"]
TRAIN += ["--game-arg=polish_seconds=0", "--game-arg=pace=false"]  # these two follow the clock


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A working directory whose design has since been removed, and what training printed."""
    folder = tmp_path_factory.mktemp("synthesis")
    design = Path(shutil.copy(ALU, folder / "my [alu]; 'x'.v"))
    shown = rlcli(*TRAIN, "--game-arg", f"design={design.name}", "--steps", 96, cwd=folder).stdout
    design.unlink()
    return folder, shown


def test_a_run_hands_back_the_smallest_circuit_that_it_saw(trained):
    folder, shown = trained
    result, episodes = result_of(folder / "run"), read_csv(folder / "run/episodes.csv")
    best, initial = result["best"], result["baselines"]["initial"]
    assert best["area"] == min(float(row["area"]) for row in episodes)
    assert best["area"] < result["baselines"]["resyn2"]["area"]
    assert best["delay"] <= initial["delay"] == result["limit"]
    assert result["limit_met"] and result["equivalent"]
    assert 0 < result["abc_steps"] <= 96 + 1 + len(RESTRUCTURINGS)
    rows = {line.split()[0]: line.split()[1] for line in shown.splitlines() if " yes" in line}
    areas = [initial["area"], result["baselines"]["resyn2"]["area"], best["area"]]
    assert rows == dict(zip(["unoptimised", "resyn2", "ours"], map(str, areas), strict=True))
    assert "proved it equivalent" in shown


def test_a_seed_repeats_a_run_and_each_seed_has_its_own_search(trained, tmp_path):
    args = {"design": ALU, "length": 6, "polish_seconds": 0, "pace": False}
    api.train("a2c", "Synthesis", game_args=args, steps=96, seeds=2, out=tmp_path / "both")
    alone = api.train("a2c", "Synthesis", game_args=args, steps=96, seed=1, out=tmp_path / "one")
    for run, twin in ((trained[0] / "run", "seed-0"), (alone, "seed-1")):
        assert result_of(run)["best"] == result_of(tmp_path / "both" / twin)["best"]
        assert read_csv(run / "episodes.csv") == read_csv(tmp_path / "both" / twin / "episodes.csv")


def test_a_policy_plays_another_circuit_and_display_shows_each_step(trained):
    folder, other = trained[0], f"design={CIRCUITS / 'counter.v'}"
    _, info = api.load(folder / "run").make_env().reset()
    assert info["area"] == result_of(folder / "run")["baselines"]["initial"]["area"]
    play = ["--checkpoint", "run", "--game-arg", other, "--episodes", 1]
    tested = json.loads(rlcli("test", *play, "--json", cwd=folder).stdout)
    assert tested["lengths"] == [6] and not tested["truncated"]
    assert tested["metrics"]["area"] < 15
    shown = rlcli("display", *play, "--video", "x.gif", cwd=folder).stdout
    steps = [line for line in shown.splitlines() if line.startswith("step ")]
    assert len(steps) == 6 and all("area now" in line and "delay now" in line for line in steps)


@pytest.mark.parametrize(
    ("agent", "preset"),
    [*((agent, "default") for agent in ("dddqn", "a3c", "pg", "ppo")), ("a2c", "original")],
)
def test_every_agent_plays_and_learns(agent, preset, tmp_path):
    args = {"design": CIRCUITS / "counter.v", "length": 4, "polish_seconds": 0}
    run = api.train(agent, "Synthesis", preset=preset, game_args=args, steps=160, out=tmp_path)
    assert read_csv(run / "progress.csv")[-1]["loss"]
    assert result_of(run)["equivalent"]


def test_a_time_limit_ends_the_run_with_its_circuit_proved(tmp_path):
    run = api.train("a2c", "Synthesis", game_args={"design": ALU}, max_seconds=1e-3, out=tmp_path)
    record = json.loads((run / "run.json").read_text())
    assert (record["state"], record["step"]) == ("finished", 8)
    assert result_of(run)["equivalent"] and result_of(run)["best"]["mapping"]


def test_a_wrong_circuit_is_the_runs_problem_and_fails_the_command(tmp_path):
    (tmp_path / "x.v").write_text("module x(input [39:0] a, output y); assign y = &a; endmodule")
    args = "--game-arg=design=x.v", "--game-arg=transformations=balance,zeropo -N 0"
    assert "NOT equivalent" in rlcli(*TRAIN, *args, "--steps", 16, cwd=tmp_path, status=1).stdout
    assert "NOT equivalent" in json.loads((tmp_path / "run/run.json").read_text())["problem"]


def test_wrappers_are_refused(tmp_path):
    wrappers = ["gymnasium.wrappers:TimeAwareObservation"]
    with pytest.raises(api.UserError, match="takes no --wrapper"):
        api.train("a2c", "Synthesis", game_args={"design": ALU}, wrappers=wrappers, out=tmp_path)


def test_a_bad_design_leaves_no_run(tmp_path):
    (tmp_path / "bad.v").write_text("module x;\nwire;\nendmodule\n")
    refusal = rlcli(*TRAIN, "--game-arg", "design=bad.v", cwd=tmp_path, status=2).stderr
    assert "bad.v:2" in refusal and not (tmp_path / "run").exists()


@pytest.mark.parametrize("fault", ["interrupt", "kill", "abc"])
def test_however_a_run_ends_its_circuit_stays_and_no_abc_does(fault, tmp_path):
    own = tmp_path / "own abc"
    own.write_text(f'#!/bin/sh\ntest -e "{tmp_path}/broken" || exec "{abc_program(None)}" "$@"\n')
    own.chmod(0o755)
    arguments = [*TRAIN, "--game-arg", f"design={ALU}", "--game-arg", "abc=./own abc"]
    process = psutil.Popen(
        [*COMMAND, *arguments],
        cwd=tmp_path,
        env=ENVIRONMENT | {"TMPDIR": str(tmp_path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    while not (
        (tmp_path / "run/episodes.csv").exists() and read_csv(tmp_path / "run/episodes.csv")
    ):
        assert process.poll() is None
        time.sleep(0.1)
    abcs = process.children()
    if fault == "abc":
        (tmp_path / "broken").touch()
        for abc in abcs:
            abc.kill()
    else:
        process.send_signal(signal.SIGINT if fault == "interrupt" else signal.SIGKILL)
    shown = process.communicate(timeout=120)[0]
    assert process.returncode == {"interrupt": 130, "kill": -9, "abc": 2}[fault], shown
    assert ("ABC died" in shown) == (fault == "abc") and "Traceback" not in shown
    assert result_of(tmp_path / "run")["equivalent"] == (fault == "interrupt")
    _, alive = psutil.wait_procs(abcs, timeout=3)
    assert abcs and all(abc.status() == psutil.STATUS_ZOMBIE for abc in alive)
