"""The race of `rlcli train auto`."""

import json
import os
import signal
import tomllib
from pathlib import Path

import pytest

import rlcli
from helpers import rlcli as command
from kills import ending
from rlcli import UserError
from rlcli.experiments.race import Race
from rlcli.runs import folder
from small_games import Copy

FILE = Path(__file__).with_name("small_games.py")


def test_the_recipes_follow_from_the_spaces_and_the_cost_of_a_step():
    def recipes(**args):
        return [each.name for each in Race({"game": Copy, "game_args": args}, None).racers]

    assert recipes() == ["ppo", "sac", "ppo-far-sighted", "ppo-lstm"]
    assert recipes(discrete=True, pause=0.01)[:3] == ["dddqn-every-step", "ppo", "dddqn"]


@pytest.mark.slow
def test_the_winner_is_an_ordinary_run_that_its_config_repeats(tmp_path):
    given = ["--game", f"{FILE}:Copy", "--baseline", "random", "--stop-at", "-1"]
    shown = command("train", "auto", *given, "--max-seconds", 60, cwd=tmp_path).stdout
    (run,) = (tmp_path / "runs").iterdir()
    record, config = folder.record(run), tomllib.loads((run / "config.toml").read_text())
    states = {each["recipe"]: each["state"] for each in record["race"]["recipes"]}
    assert len(states) > 1 and list(states.values()).count("won") == 1
    assert all(name in shown for name in states) and record["race"]["reason"] in shown
    assert record["verdict"] and record["baseline"] and not list(run.glob("race-*"))
    assert json.loads(command("test", "--json", cwd=tmp_path).stdout)["mean"] > -1.5
    assert "max_seconds" not in config
    again = rlcli.train(config["agent"], config=run / "config.toml", out=tmp_path / "again")
    assert (again / "episodes.csv").read_text() == (run / "episodes.csv").read_text()


@pytest.mark.slow
def test_the_config_repeats_a_winner_that_the_clock_cut_short(tmp_path):
    run = rlcli.train("auto", Copy, envs=3, max_seconds=1, out=tmp_path / "race")
    config = run / "config.toml"
    planned = tomllib.loads(config.read_text())
    assert folder.record(run)["step"] < planned["steps"]
    again = rlcli.train(planned["agent"], Copy, config=config, out=tmp_path / "again")
    assert ending(again) == ending(run)
    steps = folder.record(run)["step"] + 1000
    assert folder.record(rlcli.resume(again, steps=steps))["step"] >= steps


@pytest.mark.slow
def test_a_compiled_game_ends_at_the_last_step_too(tmp_path):
    (config := tmp_path / "config.toml").write_text("steps = 64_000\nlast_step = 1_616")
    short = {"envs": 2, "rollout_steps": 8, "epoch_steps": 64_000, "validation_episodes": 0}
    run = rlcli.train("a2c", "CartPole-v1", config=config, out=tmp_path / "run", **short)
    assert (folder.record(run)["step"], folder.record(run)["compiled"]) == (1_616, True)


@pytest.mark.slow
def test_it_keeps_to_its_copies_and_ctrl_c_leaves_the_leader_to_resume(tmp_path):
    class Licensed(Copy):
        open = most = steps = 0

        def __init__(self):
            super().__init__()
            Licensed.open += 1
            Licensed.most = max(Licensed.most, Licensed.open)

        def step(self, action):
            Licensed.steps += 1
            if Licensed.steps == 3000:
                os.kill(os.getpid(), signal.SIGINT)
            return super().step(action)

        def close(self):
            Licensed.open -= 1

    with pytest.raises(KeyboardInterrupt):
        rlcli.train("auto", Licensed, envs=3, out=tmp_path)
    assert folder.record(tmp_path)["state"] == "interrupted"
    assert folder.has_finished(rlcli.resume(tmp_path, steps=6000))
    assert Licensed.most == 3


def test_a_refusal_makes_no_folder(tmp_path):
    with pytest.raises(UserError, match="Unknown setting 'gamma'"):
        rlcli.train("auto", Copy, gamma=0.9, out=tmp_path / "run")
    with pytest.raises(UserError, match="not an action"):
        rlcli.train("auto", Copy, baseline=lambda _: 7, out=tmp_path / "run")
    assert not list(tmp_path.iterdir())
