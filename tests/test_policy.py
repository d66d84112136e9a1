"""`rlcli.Policy`, and `rlcli.test`."""

import json
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import gymnasium
import jax
import numpy as np
import pytest

import rlcli
from in_process import SHORT, cli, working_in
from rlcli import UserError

pytestmark = pytest.mark.slow
MODULE = """
import gymnasium
from gymnasium import spaces

class Rooms(gymnasium.Env):
    action_space = spaces.Discrete(3, start=4)

    def __init__(self):
        both = spaces.Tuple([spaces.Discrete(5, start=1), spaces.MultiBinary(2)])
        self.observation_space = spaces.Dict(at=spaces.Box(-9, 9, (2,)), both=both)

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.left = 6
        return self.observation_space.sample(), {}

    def step(self, action):
        self.left -= 1
        return self.observation_space.sample(), action, self.left == 0, False, {}
"""
SEEN = [{"at": [9 - 2 * i, i % 3 * 4], "both": (1 + i % 5, [i % 2, 1])} for i in range(10)]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A feed-forward run and a recurrent one, whose game is `rooms.py` beside them."""
    root = tmp_path_factory.mktemp("policies")
    (root / "rooms.py").write_text(MODULE)
    game = f"{root}/rooms.py:Rooms"
    with working_in(root):
        rlcli.train("a2c", game, out="plain", **SHORT)
        rlcli.train("a3c", game, out="lstm", network="lstm", lstm_size=4, **SHORT)
    return root


@pytest.fixture(scope="module")
def plain(runs):
    return rlcli.load(runs / "plain")


@pytest.fixture(scope="module")
def lstm(runs):
    return rlcli.load(runs / "lstm")


def test_deterministic_takes_the_best_action_or_draws_one(plain):
    best = 4 + plain.decide(SEEN[0]).scores.argmax()
    assert {plain.act(SEEN[0], deterministic=True) for _ in range(40)} == {best}

    def drawn(seed):
        plain.reset(seed)
        return [plain.act(SEEN[0], deterministic=False) for _ in range(40)]

    assert drawn(1) == drawn(1) != drawn(2)
    assert set(drawn(1)) == {4, 5, 6}
    assert type(drawn(1)[0]) is int


def test_a_batch_gets_the_actions_that_its_observations_get_alone(plain):
    alone = [plain.act(each, deterministic=True) for each in SEEN]
    assert len(set(alone)) > 1
    assert plain.act_batch(SEEN, deterministic=True).tolist() == alone
    assert len(set(plain.act_batch(SEEN[:1] * 10, deterministic=False))) > 1


def test_it_drives_a_vector_environment(plain):
    envs = gymnasium.vector.SyncVectorEnv([plain.make_env] * 10)
    observations, _ = envs.reset(seed=0)
    actions = plain.act_batch(observations, deterministic=True)
    each = gymnasium.vector.utils.iterate(envs.observation_space, observations)
    assert actions.tolist() == [plain.act(one, deterministic=True) for one in each]
    assert envs.step(actions)[1].tolist() == actions.tolist()


def test_a_batch_of_continuous_actions_lies_within_the_bounds(tmp_path):
    policy = rlcli.load(rlcli.train("a2c", "Pendulum-v1", out=tmp_path, compiled=False, **SHORT))
    envs = gymnasium.make_vec("Pendulum-v1", 40)
    actions = policy.act_batch(envs.reset(seed=0)[0], deterministic=False)
    assert envs.action_space.contains(actions) and np.abs(actions).max() > 1


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        (SEEN[0], "Each observation of a batch must be"),
        ([], "at least one observation"),
        ({"at": np.zeros((3, 2)), "both": ([1, 1], np.zeros((2, 2)))}, "as many rows"),
    ],
)
def test_what_is_not_a_batch_is_refused(plain, batch, message):
    with pytest.raises(UserError, match=message):
        plain.act_batch(batch)


def test_each_row_of_a_recurrent_policy_starts_afresh_with_its_episode(lstm):
    def carries_after(*starts):
        lstm.reset()
        for start in starts:
            lstm.act_batch(SEEN[:1] * 2, episode_start=start)
        return np.hstack([leaf.reshape(2, -1) for leaf in jax.tree.leaves(lstm.carry)]).tolist()

    once, twice = carries_after(None), carries_after([True, True], [False, False])
    assert once[0] != twice[0]
    assert carries_after(None, [True, False]) == [once[0], twice[1]]
    with pytest.raises(UserError, match="Call reset"):
        lstm.act(SEEN[0])
    with pytest.raises(UserError, match="a flag for each of the 2 observations"):
        lstm.act_batch(SEEN[:2], episode_start=[True])


def values_and_a_step(policy):
    env = policy.make_env()
    played = [(policy.value(each), policy.act(each, deterministic=False)) for each in SEEN]
    return played, env.step(policy.act(env.reset(seed=0)[0]))[1]


def test_a_policy_goes_on_in_another_process_where_it_was(lstm):
    lstm.reset(seed=5)
    lstm.act(SEEN[3])
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        there = pool.submit(values_and_a_step, lstm).result()
    assert there == values_and_a_step(lstm)


def test_a_policy_acts_without_its_game(tmp_path):
    (tmp_path / "gone.py").write_text(MODULE)
    with working_in(tmp_path):
        before = rlcli.load(rlcli.train("a2c", "gone:Rooms", out="run", **SHORT))
    (tmp_path / "gone.py").unlink()
    with working_in(tmp_path):
        policy = pickle.loads(pickle.dumps(rlcli.load((tmp_path / "run").rename("moved"))))
        assert [policy.act(each) for each in SEEN] == [before.act(each) for each in SEEN]
        with pytest.raises(UserError, match=r"(?s)no module gone.*game="):
            policy.make_env()


def test_a_file_that_was_named_from_another_folder_is_still_found(tmp_path):
    (tmp_path / "rooms.py").write_text(MODULE)
    with working_in(tmp_path):
        rlcli.train("a2c", "rooms.py:Rooms", out="run", **SHORT)
    assert rlcli.load(tmp_path / "run").make_env().reset(seed=0)


@pytest.mark.parametrize(("flag", "deterministic"), [("--greedy", True), ("--sample", False)])
def test_python_test_and_display_report_the_same(runs, flag, deterministic):
    report = rlcli.test(runs / "lstm", episodes=9, seed=3, deterministic=deterministic)
    assert len(set(report["returns"])) > 1
    for command in ("test", "display"):
        options = ["--checkpoint", runs / "lstm", "--episodes", 9, "--seed", 3, flag, "--json"]
        assert json.loads(cli(command, *options)) == report
