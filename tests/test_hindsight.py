"""Hindsight replay: which goals it takes, and that it learns what is else not learned."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import rlcli
from probes import agent_for, register, rollout_of, settings_with
from rlcli import UserError, rl
from rlcli.spaces.goals import Goals
from rlcli.training.plan import make_plan

ENVS, TIME, SLOTS, DRAWS = 2, 4, 16, 2000
PLACE = Box(0, 1000, (1,))
SPEC = rl.EnvSpec(Dict(achieved_goal=PLACE, desired_goal=PLACE), Discrete(2))
SPEC.goals = Goals(lambda achieved, desired: (achieved - desired)[..., 0], horizon=100)
add = jax.jit(rl.Replay.add)


@jax.jit
def draw(replay):
    weights = rl.Weights({}, rl.Normaliser.from_settings(settings_with(), SPEC), 0)
    state = rl.ReplayState(weights, {}, (), replay, None)
    return rl.draw(state, jax.random.key(0), DRAWS, n_step=2, gamma=0.5, hindsight=True)


@pytest.mark.slow
@given(st.data(), st.integers(1, 10))
def test_a_goal_comes_from_later_in_the_same_episode(data, rollouts):
    """Each frame achieves a number of its own. The real goal is 999, and the real reward 7."""
    flags = st.lists(st.sampled_from([0, 0, 0, 1]), min_size=ENVS, max_size=ENVS)
    done = np.array(data.draw(st.lists(flags, min_size=rollouts * TIME, max_size=rollouts * TIME)))
    place = np.cumsum(1 + done, axis=0) - 1 - done + 200 * np.arange(ENVS)
    last = {}  # for each place, the last one that its episode reached
    for here, ends in zip(place[::-1].flat, done[::-1].flat, strict=True):
        last[here] = here + 1 if ends else last.get(here + 1, here + 1)

    def seen(places):
        achieved = places.astype("f")[..., None, None]
        return {"achieved_goal": achieved, "desired_goal": np.full_like(achieved, 999)}

    one = np.ones(done.shape, "f")
    steps = rl.Rollout(seen(place), done * 0, 7 * one, done < 0, done > 0, one, seen(place + 1))
    replay = rl.Replay.empty(SPEC, envs=ENVS, capacity=ENVS * SLOTS)
    for first in range(0, len(done), TIME):
        replay = add(replay, rl.take(steps, slice(first, first + TIME)))
    batch = jax.tree.map(np.ravel, jax.device_get(draw(replay)))

    here, goal = batch.observation["achieved_goal"], batch.observation["desired_goal"]
    end, relabelled = np.array([last[each] for each in here]), goal != 999
    assert relabelled.mean() == approx(0.8, abs=0.03)
    assert (batch.next_observation["desired_goal"] == goal).all()
    assert ((here < goal) & (goal <= end))[relabelled].all()
    assert (goal == end).any() and (goal == here + 1).any()
    first, second = (np.where(relabelled, here + n - goal, 7) for n in (1, 2))
    assert batch.reward == approx(first + 0.5 * second * (end > here + 1))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sac", "td3"])
def test_an_update_learns_from_the_new_rewards(name):
    """The one step paid 0, and would pay 1 for any goal. The critics begin at 0."""
    spec = rl.EnvSpec(SPEC.observation_space, Box(-1, 1, (1,)))
    spec.goals = Goals(lambda achieved, desired: jnp.ones(achieved.shape[:2]), horizon=1)
    once = {"envs": 1, "warmup_steps": 0, "update_steps": 1, "policy_delay": 1}
    agent = agent_for(spec, name, hindsight=True, batch_size=DRAWS, **once).agent
    step = rollout_of([[0]], [[0]])
    seen = dict.fromkeys(SPEC.observation_space, step.observation)
    step = step._replace(observation=seen, action=np.zeros((1, 1, 1), "f"), next_observation=seen)
    _, figures = jax.jit(agent.update)(agent.init(jax.random.key(0)), step, 0)
    assert figures["value_loss"] == approx(0.8, abs=0.03)


class BitFlip(gymnasium.Env):
    """The paper's example: random play almost never meets the goal."""

    def __init__(self, bits=9):
        keys = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = Dict(dict.fromkeys(keys, MultiBinary(bits)))
        self.action_space = Discrete(bits + 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits, self.goal = self.np_random.integers(2, size=(2, self.action_space.n - 1))
        return self.seen(), {}

    def step(self, action):
        self.bits = self.bits ^ (np.arange(len(self.bits)) == action)
        reward = self.compute_reward(self.bits, self.goal, {})
        return self.seen(), reward, False, False, {"is_success": reward == 0}

    def seen(self):
        return {"observation": self.bits, "achieved_goal": self.bits, "desired_goal": self.goal}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -1.0 * (achieved_goal != desired_goal).any(axis=-1)


@pytest.mark.slow
def test_it_learns_to_flip_bits(tmp_path):
    game, settings = register(BitFlip, max_episode_steps=9), {"steps": 20_000, "gamma": 0.8}
    settings |= {"metrics": "is_success", "validation_episodes": 0, "hidden": [128], "n_step": 1}
    settings |= {"learning_rate": 5e-3, "target_steps": 200, "epsilon_steps": 4000}
    runs = (
        rlcli.train("dqn", game, out=tmp_path / str(on), hindsight=on, **settings)
        for on in (False, True)
    )
    without, with_it = (rlcli.test(run, episodes=50)["metrics"]["is_success"] for run in runs)
    assert without < 0.3 and with_it > 0.8


class Point(rlcli.JaxGame):
    observation_space = Dict(achieved_goal=Box(-9, 9, (2,)), desired_goal=Box(-9, 9, (2,)))
    action_space, max_steps = Box(-1, 1, (2,)), 5

    def reset(self, key):
        return jax.random.uniform(key, (2, 2), minval=-2, maxval=2)

    def step(self, state, action, key):
        state = state.at[0].add(action)
        return state, self.compute_reward(*state, {}), False

    def observe(self, state):
        return {"achieved_goal": state[0], "desired_goal": state[1]}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -1.0 * (jnp.linalg.norm(achieved_goal - desired_goal, axis=-1) > 0.2)


@pytest.mark.slow
def test_seeds_learn_together_on_a_compiled_goal_game(tmp_path):
    settings = {"steps": 10_000, "warmup_steps": 500, "hidden": [64, 64], "batch_size": 64}
    settings |= {"validation_episodes": 0, "gamma": 0.5, "learning_rate": 5e-3, "n_step": 1}
    rlcli.train("td3", Point, out=tmp_path, seeds=2, hindsight=True, **settings)
    assert rlcli.test(tmp_path / "seed-1", episodes=20)["mean"] > -3  # and -5 without reaching it


class NumPyPoint(Point):
    def step(self, state, action, key):
        return state, Point.compute_reward(self, *state, {}), False

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -1.0 * (np.linalg.norm(achieved_goal - desired_goal, axis=-1) > 0.2)


def test_a_jax_game_must_compute_its_reward_in_jax():
    with pytest.raises(UserError, match=r"compute_reward\(\), which a JAX game must write in JAX"):
        make_plan("sac", {"game": NumPyPoint, "hindsight": True})


def bit_flip_with(**members):
    return register(type("Changed", (BitFlip,), members))


class NoRule(gymnasium.Env):
    observation_space, action_space = BitFlip().observation_space, BitFlip().action_space
    reset, seen = (
        (lambda self, **_: (self.seen(), {})),
        lambda self: self.observation_space.sample(),
    )

    def step(self, action):
        return self.seen(), 0, False, False, {}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"game": "CartPole-v1"}, "needs a goal game"),
        ({"game": NoRule}, "needs the method compute_reward"),
        ({"game": bit_flip_with(compute_reward=lambda *_: -1.0)}, "must take a batch"),
        (
            {"game": bit_flip_with(compute_reward=lambda _, a, b, info: a.ndim - 1 and info["x"])},
            r"failed in compute_reward\(\), on a batch",
        ),
        (
            {"game": BitFlip, "wrappers": ["gymnasium.wrappers:ClipReward(0, 1)"]},
            "paid 0 for a step, and its compute_reward gives -1",
        ),
    ],
)
def test_a_game_that_cannot_relabel_is_refused_before_the_run(flags, message):
    with pytest.raises(UserError, match=message):
        make_plan("dqn", flags | {"hindsight": True})
