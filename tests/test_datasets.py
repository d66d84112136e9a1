"""`rlcli test --record`, on the real Minari."""

import json
import os
import signal
import subprocess

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import rlcli
from helpers import COMMAND
from in_process import cli
from probes import register
from rlcli import UserError
from rlcli.export.minari_dataset import _stacked
from test_export import MIXED, Noise
from untrained import untrained

pytestmark = pytest.mark.slow


class Short(gymnasium.Env):
    """It ends at its third step. In its third episode it may send its own process a signal."""

    observation_space, action_space = Box(0, 9, (1,)), Discrete(2)

    def __init__(self, sends=0):
        self.sends, self.episodes = sends, 0

    def reset(self, *, seed=None, options=None):
        self.steps, self.episodes = 0, self.episodes + 1
        return np.zeros(1, "f4"), {}

    def step(self, action):
        self.steps += 1
        if self.sends and (self.episodes, self.steps) == (3, 2):
            os.kill(os.getpid(), self.sends)
        return np.zeros(1, "f4"), 1.0, self.steps == 3, False, {}


@pytest.fixture
def datasets(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
    return tmp_path / "datasets"


@pytest.mark.parametrize("game", ["Pendulum-v1", "Blackjack-v1"])
def test_a_data_set_holds_the_tested_episodes_and_they_replay(tmp_path, datasets, game):
    import minari

    test = ["test", "--checkpoint", untrained(tmp_path, "a2c", game), "--episodes", 3, "--json"]
    report = json.loads(cli(*test, "--record", "own/random-v0"))
    assert report == json.loads(cli(*test))
    dataset = minari.load_dataset("own/random-v0")
    assert [episode.rewards.sum() for episode in dataset] == pytest.approx(report["returns"])
    env = dataset.recover_environment()
    for episode, facts in zip(dataset, dataset.storage.get_episode_metadata(range(3)), strict=True):
        first, _ = env.reset(seed=int(facts["seed"]))
        seen, _, terminated, truncated, _ = zip(*map(env.step, episode.actions), strict=True)
        stored = (
            np.transpose(episode.observations) if isinstance(first, tuple) else episode.observations
        )
        np.testing.assert_array_equal([first, *seen], stored)
        assert (terminated, truncated) == (tuple(episode.terminations), tuple(episode.truncations))
    with pytest.raises(UserError, match=r"exists.*\nGive it a new version"):
        cli(*test, "--record", "own/random-v0")
    assert minari.load_dataset("own/random-v0").total_episodes == 3


def test_a_game_registered_as_a_class_with_text_in_its_observation_is_recorded(tmp_path, datasets):
    import minari

    game = register(lambda: Noise(MIXED, Discrete(3)))
    cli(
        "test",
        "--checkpoint",
        untrained(tmp_path, "a2c", game),
        "--episodes",
        1,
        "--record",
        "t-v0",
    )
    (episode,) = minari.load_dataset("t-v0")
    assert len(episode.observations["mission"]) == len(episode.observations["rest"][1]) == 11


def test_pictures_are_recorded_without_loss(tmp_path, datasets):
    import minari

    checkpoint = untrained(tmp_path, "a2c", "Pong", game_args={"stack": 1})
    cli("test", "--checkpoint", checkpoint, "--episodes", 1, "--max-steps", 5, "--record", "p-v0")
    (episode,), (facts,) = (
        (dataset := minari.load_dataset("p-v0")),
        dataset.storage.get_episode_metadata([0]),
    )
    first, _ = rlcli.load(checkpoint).make_env().reset(seed=int(facts["seed"]))
    np.testing.assert_array_equal(episode.observations[0], first)
    assert episode.truncations.tolist() == [False] * 4 + [True]


@pytest.mark.parametrize("name", ["no version", "../up-v0", "", "plain", "a/b-v0"])
def test_a_bad_name_is_refused(tmp_path, datasets, name):
    with pytest.raises(UserError, match="no name for a Minari data set"):
        cli("test", "--checkpoint", untrained(tmp_path, "a2c", "CartPole-v1"), "--record", name)


@pytest.mark.parametrize(("limit", "cap"), [(3, 9), (None, 3)])
def test_a_step_that_is_terminated_and_truncated_keeps_both(tmp_path, datasets, limit, cap):
    import minari

    checkpoint = untrained(tmp_path, "a2c", register(Short, max_episode_steps=limit))
    cli("test", "--checkpoint", checkpoint, "--episodes", 1, "--max-steps", cap, "--record", "s-v0")
    (episode,) = minari.load_dataset("s-v0")
    assert episode.terminations.tolist() == episode.truncations.tolist() == [False, False, True]


@pytest.mark.parametrize(("cap", "limit"), [(5, 5), (900, 200)])
def test_a_data_set_tells_the_limit_that_it_was_played_under(tmp_path, datasets, cap, limit):
    import minari

    checkpoint = untrained(tmp_path, "a2c", "Pendulum-v1")
    cli("test", "--checkpoint", checkpoint, "--episodes", 1, "--max-steps", cap, "--record", "s-v0")
    dataset = minari.load_dataset("s-v0")
    description = f"Pendulum-v1: Pendulum-v1, at most {limit} steps; greedy"
    assert dataset.storage.metadata["description"] == description
    assert dataset.recover_environment().spec.max_episode_steps == dataset.total_steps == limit
    assert list(minari.list_local_datasets()) == ["s-v0"]


@pytest.mark.parametrize(
    ("value", "dtype"),
    [(300, "u1"), (-1, "u1"), (200, "i1"), (0.5, "i4"), (2, bool), (7e4, "f2"), (2**31, "i4")],
)
def test_a_value_that_its_spaces_type_cannot_hold_is_refused(value, dtype):
    with pytest.raises(UserError, match=f"gave {value}, which its space .* cannot hold"):
        _stacked(Box(0, 1, (2,), dtype), [[0, 1], np.array([1, value])])


def test_a_float_may_be_rounded():
    stored = _stacked(Box(0, 1, (), "f2"), [0.1, 1])
    np.testing.assert_array_equal(stored, np.float16([0.1, 1]), strict=True)


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_a_signal_leaves_no_data_set(tmp_path, datasets, sent, status):
    import minari

    checkpoint = untrained(tmp_path, "a2c", f"{__file__}:Short")
    test = ["test", "--checkpoint", checkpoint, "--game", f"{__file__}:Short", "--record", "s-v0"]
    ended = subprocess.run([*COMMAND, *test, "--game-arg", f"sends={sent:d}"], capture_output=True)
    assert ended.returncode == status, ended.stderr
    assert minari.list_local_datasets() == {}
    assert sent == signal.SIGKILL or not list(datasets.iterdir())
    cli(*test)
    assert minari.load_dataset("s-v0").total_episodes == 10
