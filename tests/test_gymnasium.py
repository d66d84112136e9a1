"""Gymnasium's games and users' own: finding them, stepping them, and their faults."""

import json
import os
import sys
import tomllib
from contextlib import closing

import gymnasium
import numpy as np
import pytest

import rlcli as api
from helpers import in_terminal, read_csv, rlcli
from in_process import make_game
from probes import Outcome, ProbeEnv, register
from rlcli import UserError
from rlcli.games.lookup import find_game
from rlcli.training.run import NewRun

QUICK = ["--steps", "64", "--envs", "2", "--epoch-steps", "32", "--validation-episodes", "1"]
MODULE = """
import signal
import gymnasium

class Walk(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 99)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, length=3, label="", slippery=False, breaks_at=0):
        assert isinstance(length, int) and isinstance(label, str) and isinstance(slippery, bool)
        self.length, self.breaks_at, self.total = length, breaks_at, 0

    def reset(self, seed=None, options=None):
        self.place = 0
        return [0.0], {}

    def step(self, action):
        self.place, self.total = self.place + 1, self.total + 1
        signal.signal(signal.SIGALRM, signal.SIG_IGN)  # which only the main thread may do
        pace = 1 / (self.total - self.breaks_at)
        info = {"early": 7} if self.place == 1 else {"steps": self.place}
        return [float(self.place)], 1, self.place == self.length, False, info

gymnasium.register("Base-v0", Walk, disable_env_checker=True)
gymnasium.register("Walk-v0", lambda **args: gymnasium.make("Base-v0", **args))
"""


class Outdated(ProbeEnv):
    def step(self, action):
        return np.zeros(4), 0, False, {}


@pytest.fixture
def project(tmp_path):
    (tmp_path / "walk.py").write_text(MODULE)
    return tmp_path


@pytest.mark.slow
def test_a_users_module_with_arguments_and_metrics_and_no_picture(project):
    args = [f"--game-arg={arg}" for arg in ("length=4", "label=[b]2x", "slippery=True")]
    metrics = ["--metrics", "early,steps,absent", "--workers", "2"]
    shown = rlcli("train", "a2c", "--game", "walk:Walk-v0", *args, *metrics, *QUICK, cwd=project)
    assert "held no absent" in shown.stdout
    (run,) = (project / "runs").iterdir()
    stored = tomllib.loads((run / "config.toml").read_text())["game_args"]
    assert stored == {"length": 4, "label": "[b]2x", "slippery": True}
    first = read_csv(run / "episodes.csv")[0]
    assert list(first.items())[2:] == [
        *(("length", "4"), ("early", "7"), ("info_steps", "4"), ("absent", ""))
    ]
    row = read_csv(run / "progress.csv")[0]
    assert (row["epsilon"], row["train_max_q"], row["validation_reward"]) == ("", "", "4")

    process = rlcli("display", "--game-arg", "length=6", "--video", "a.mp4", "--json", cwd=project)
    report = json.loads(process.stdout)
    assert report["returns"] == [6, 6, 6]
    assert report["metrics"] == {"early": 7, "info_steps": 6, "absent": None}


@pytest.mark.slow
@pytest.mark.parametrize("workers", ["0", "2"])
def test_an_exception_shows_the_users_traceback_and_not_ours(project, workers):
    options = ["--game", "walk:Walk-v0", "--game-arg", "breaks_at=5", "--workers", workers]
    told = rlcli("train", "a2c", *options, cwd=project, status=2, traceback=True).stderr
    assert "walk:Walk-v0 failed at step 2 of an episode" in told
    assert "pace = 1 / (self.total - self.breaks_at)" in told
    assert told.count("File ") == 1


@pytest.mark.slow
def test_continuous_actions_are_shown_and_sampled_on_request(tmp_path):
    rlcli("train", "ppo", "--game", "Pendulum-v1", *QUICK, cwd=tmp_path)
    shown = in_terminal("display", "--episodes=1", "--max-steps=3", "--sample", cwd=tmp_path)
    assert all(part in shown for part in ("▀", "action[0]", "sampling", "steps 3"))


@pytest.mark.parametrize(
    ("given", "found"),
    [
        ("cartpole-V0", "CartPole-v0"),
        ("CartPole", "CartPole-v1"),
        ("Blackjack-v1", "Blackjack-v1"),
        ("PongNoFrameskip-v4", "Pong"),
        ("ale_py:ALE/Pong-v5", "ALE/Pong-v5"),
    ],
)
def test_names(given, found):
    assert find_game(given).name == found


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"game": "CartPol-v1"}, "Did you mean CartPole-v1"),
        ({"game": "LunarLander-v2"}, "Use LunarLander-v3"),
        ({"game": "Hopper-v5"}, r"pip install 'gymnasium\[mujoco\]'"),
        ({"game": "absent:Walk-v0"}, "no module absent in the working directory"),
        ({"game": "./walk.py:Walk-v0"}, "There is no file ./walk.py"),
        ({"game": "./walk:Walk-v0"}, "not a module's name"),
        ({"game": "json:Maze-v0"}, "json must pass it to gymnasium.register"),
        ({"game": "needy:Walk-v0"}, "pip install opencv-python"),
        ({"game": "broken:Walk-v0"}, r'(?s)imported.\n.*last\):\n  File ".*broken.py", line 1'),
        ({"game_args": {"gravty": 1}}, "has no game argument 'gravty'"),
        ({"game_args": {"sutton_barto_reward": object()}}, "cannot be stored"),
        ({"game": "Pendulum-v1", "game_args": {"g": float("inf")}}, "cannot be stored"),
        ({"game": "Pong-v4"}, "Did you mean Pong"),
        ({"game": register(gymnasium.Env)}, "has no observation_space"),
        ({"game": register(lambda: Outdated(None))}, r"step\(\) must return .*expected 5, got 4"),
        ({"metrics": "=SUM(A1)"}, "a metric's name"),
        ({"game": "Pong", "metrics": "lives"}, "for Gymnasium's games"),
        ({"game": "Acrobot-v1", "preset": "zoo"}, "only for CartPole-v1, LunarLander-v3"),
    ],
)
def test_refusals(tmp_path, monkeypatch, flags, message):
    (tmp_path / "needy.py").write_text("import cv2")
    (tmp_path / "broken.py").write_text("1 / 0")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    for name in ("cv2", "mujoco"):
        monkeypatch.setitem(sys.modules, name, None)
    for name in [name for name in sys.modules if name.startswith("gymnasium.envs.mujoco")]:
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(UserError, match=message):
        NewRun.of("ppo", {"game": "CartPole-v1"} | flags)


@pytest.mark.slow
def test_workers_play_as_one_process_does():
    def history(workers):
        with closing(make_game("CartPole-v1").make_envs(3, workers)) as envs:
            seen = [envs.reset(np.ones(3, bool), [5, 6, 7])]
            for _ in range(30):
                steps = envs.step(np.array([0, 1, 1]))
                seen += [steps, envs.reset(steps.terminated)]
        return seen

    np.testing.assert_equal(history(workers=2), history(workers=0))


@pytest.mark.slow
def test_a_dead_worker_is_reported():
    with closing(make_game("CartPole-v1").make_envs(2, workers=1)) as envs:
        envs.reset(np.ones(2, bool))
        os.kill(envs.envs.processes[0].pid, 9)
        with pytest.raises(UserError, match=r"has died .*-9"):
            envs.step(np.zeros(2, int))


@pytest.mark.slow
@pytest.mark.parametrize("what", ["reward", "observation"])
def test_a_non_finite_value_stops_the_run_and_keeps_the_last_good_checkpoint(tmp_path, what):
    def make():
        env = ProbeEnv(lambda state, _: Outcome(state + 1, 1))
        if what == "reward":
            return gymnasium.wrappers.TransformReward(env, lambda r: r * spoilt(env))
        return gymnasium.wrappers.TransformObservation(env, lambda x: x * spoilt(env), None)

    def spoilt(env):
        return np.nan if env.last.state == 120 else 1  # later than a new game is tried

    short = {"envs": 1, "rollout_steps": 8, "epoch_steps": 56, "validation_episodes": 0}
    with pytest.raises(UserError, match=f"(?s)at step 120 .*{what} is.* finite.*checkpoints/last"):
        api.train("a2c", register(make), out=tmp_path, **short)
    assert json.loads((tmp_path / "checkpoints/last/policy.json").read_text())["step"] == 112
    assert np.isfinite(api.load(tmp_path).value(np.zeros(4)))
