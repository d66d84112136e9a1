"""The Python interface, beside the commands that it stands for."""

import json
import subprocess
import sys

import jax.monitoring
import pytest

import rlcli as api
from helpers import ENVIRONMENT, contents, rlcli
from probes import Outcome, ProbeEnv, register
from rlcli import UserError
from rlcli.plugins import is_same_part

pytestmark = pytest.mark.slow
SHORT = {"steps": 512, "envs": 4, "validation_episodes": 1, "hidden": [8]}


def test_every_export_can_be_imported():
    assert {"JaxGame", "Policy", "UserError", "load", "resume", "train"} < set(api.__all__)
    assert [getattr(api, name).__name__ for name in api.__all__] == api.__all__


def test_test_returns_what_the_command_prints(run, home, capfd):
    report = api.test(run, episodes=3, seed=4, max_steps=40, epsilon=0.5)
    assert capfd.readouterr() == ("", "")
    flags = ["--episodes", 3, "--seed", 4, "--max-steps", 40, "--epsilon", 0.5, "--json"]
    assert report == json.loads(rlcli("test", "--checkpoint", run, *flags, cwd=home).stdout)
    with pytest.raises(UserError, match="cannot --sample"):
        api.test(run, deterministic=False)
    with pytest.raises(UserError, match="episodes = 0"):
        api.test(run, episodes=0)


def test_train_prints_only_on_request(tmp_path, capsys):
    api.train("a2c", "CartPole-v1", compiled=False, out=tmp_path, **SHORT)
    assert capsys.readouterr() == ("", "")
    api.resume(tmp_path, steps=1024, progress_bar=True)
    assert "Finished at step 1,024" in capsys.readouterr().out


@pytest.mark.parametrize(("agent", "compiled"), [("ppo", True), ("dqn", False)])
def test_another_learning_rate_or_gamma_compiles_nothing(tmp_path, agent, compiled):
    events = []

    def train(name, **changes):
        events.clear()
        api.train(agent, "CartPole-v1", compiled=compiled, out=tmp_path / name, **SHORT | changes)
        return events.count("/jax/compilation_cache/cache_misses")

    def listener(event, **_):
        events.append(event)

    jax.monitoring.register_event_listener(listener)
    try:
        assert train("first", hidden=[7]) > 0
        assert train("second", hidden=[7], learning_rate=0.0123, gamma=0.876) == 0
    finally:
        jax.monitoring.unregister_event_listener(listener)


@pytest.mark.parametrize(("reward", "kept"), [("normalise", True), ("scale", False)])
def test_init_from_keeps_the_scale_of_the_same_rewards(tmp_path, reward, kept):
    """Returns swing widely over an episode, and hardly at all in the first rollout of one."""
    game = register(lambda: ProbeEnv(lambda state, _: Outcome(state + 1, 1, state == 99)))
    settings = SHORT | {"game": game, "rollout_steps": 4, "gamma": 0.99}

    def scale(run):
        return float(api.load(run).weights.normaliser.reward_unit)

    first = api.train("a2c", out=tmp_path / "a", reward="normalise", **settings | {"steps": 1600})
    settings |= {"steps": 1, "envs": 2, "init_from": first, "reward": reward}
    second = api.train("a2c", out=tmp_path / "b", **settings)
    assert scale(first) > 15
    assert scale(second) == pytest.approx(scale(first) if kept else 1, rel=0.02)


@pytest.mark.parametrize(
    "change",
    [
        {"agent": "ppo"},
        {"game": "Pong"},
        {"wrappers": ["gymnasium.wrappers:ClipReward(0, 1)"]},
        {"game_args": {"frame_size": 40}},
    ],
    ids=lambda change: next(iter(change)),
)
def test_resume_refuses_to_become_another_run(run, change):
    before = contents(run)
    with pytest.raises(UserError, match="differs from what the run has"):
        api.resume(run, steps=5000, **change)
    assert contents(run) == before


@pytest.mark.parametrize(
    ("stored", "name", "same"),
    [
        ("/old/mine.py:Net(width=4)", "moved:Net(width = 4)", True),
        ("/old/mine.py:Net(width=4)", "/old/mine.py:Net(width=16)", False),
        ("mine:Noise", "gymnasium.wrappers:ClipReward(0, 1)", False),
        ("mine:Maze()", "/new/mine.py:Maze", True),
        ("mine:Maze", "CartPole-v1", False),
        ("mine:Maze(3)", "<Maze>", True),
        ("mine:Maze", "<lambda>", False),
        ("<make_env>", "mine:Maze", True),
        ("<make_env>", "CartPole-v1", False),
        ("None", "mine:Net", False),
    ],
)
def test_only_the_place_of_a_part_may_change(stored, name, same):
    assert is_same_part(stored, name) == same


def test_resume_refuses_another_wrapper_and_changes_nothing(tmp_path):
    clip = "gymnasium.wrappers:ClipReward(0, {})"
    api.train("a2c", "CartPole-v1", wrappers=clip.format(1), out=tmp_path, **SHORT)
    before = contents(tmp_path)
    with pytest.raises(UserError, match="--wrapper differs"):
        api.resume(tmp_path, steps=1024, wrappers=clip.format(0.1))
    assert contents(tmp_path) == before


def test_the_habits_of_other_libraries_get_a_message(run):
    with pytest.raises(UserError, match="Unknown argument 'n_eval_episodes'"):
        api.test(run, n_eval_episodes=2)
    with pytest.raises(UserError, match="not a Policy"):
        api.test(api.load(run))


def test_a_script_that_trains_as_it_is_imported_is_told_so(tmp_path):
    (tmp_path / "script.py").write_text(
        "import rlcli\n"
        "from gymnasium.envs.classic_control import CartPoleEnv\n"
        "class Mine(CartPoleEnv): ...\n"
        f"print(rlcli.test(rlcli.train('a2c', Mine, out='run', **{SHORT}), 2)['episodes'])"
    )
    command = [sys.executable, "script.py"]
    assert subprocess.check_output(command, cwd=tmp_path, env=ENVIRONMENT) == b"2\n"
    assert "__main__" in rlcli("test", "--checkpoint", "run", cwd=tmp_path, status=2).stderr
