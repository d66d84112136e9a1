"""The learning rules of the policy agents, against numbers worked by hand."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from rlcli.rl.specs import Part, Task

from probes import settings_with
from rlcli.agents import make_agent
from rlcli.rl.agent import Rollout
from rlcli.rl.distributions import Categorical, Gaussian
from rlcli.rl.episode_buffer import Episodes
from rlcli.rl.returns import clipped_objective, generalised_advantages, standardised

TASK = Task(Part("vector", (1,), "float32"), stack=1, actions=2)


@pytest.mark.parametrize(
    ("terminated", "ended", "lambda_", "expected"),
    [
        # The errors are 1 + 0.5 x 4 - 2 = 1, then 2 + 0.5 x 8 - 4 = 2, then 4 + 0.5 x 16 - 8 = 4.
        ([0, 0, 0], [0, 0, 0], 0, [1, 2, 4]),
        ([0, 0, 0], [0, 0, 0], 0.5, [1 + 0.25 * 3, 2 + 0.25 * 4, 4]),
        ([0, 0, 0], [0, 0, 0], 1, [1 + 0.5 * 2 + 0.25 * 4 + 0.125 * 16 - 2, 4, 4]),
        ([0, 0, 0], [0, 1, 0], 1, [2, 2, 4]),  # a time-out cuts the trace, and keeps the value
        ([0, 1, 0], [0, 1, 0], 1, [0, -2, 4]),
        ([0, 1, 0], [0, 0, 0], 1, [0, -2, 4]),  # a lost life
    ],
)
def test_generalised_advantages(terminated, ended, lambda_, expected):
    found = generalised_advantages(
        rewards=jnp.array([1.0, 2, 4]),
        values=jnp.array([2.0, 4, 8]),
        next_values=jnp.array([4.0, 8, 16]),
        terminated=jnp.array(terminated, bool),
        ended=jnp.array(ended, bool),
        gamma=0.5,
        lambda_=lambda_,
    )
    assert found.tolist() == approx(expected)


def test_standardising_sees_only_what_is_valid():
    valid = jnp.array([True, True, False])
    assert standardised(jnp.array([1.0, 5, 99]), valid)[:2].tolist() == approx([-1, 1])


@given(st.floats(-1e6, 1e6, width=32))
def test_equal_returns_standardise_to_zero(value):
    assert not standardised(jnp.full(7, value), jnp.ones(7, bool)).any()


def test_the_clipped_objective_takes_the_worse_of_the_two():
    ratio, advantage = jnp.array([1.5, 0.5, 1.5, 0.5, 1.1]), jnp.array([2.0, 2, -2, -2, 2])
    found = clipped_objective(ratio=ratio, advantage=advantage, clip=0.2)
    assert found.tolist() == approx([2.4, 1, -3, -1.6, 2.2])


def test_distributions():
    coin = Categorical(jnp.log(jnp.array([0.25, 0.75])))
    assert float(coin.entropy()) == approx(0.25 * math.log(4) + 0.75 * math.log(4 / 3))
    assert coin.mixed(0.2).scores().tolist() == approx([0.3, 0.7])
    normal = Gaussian(jnp.array([0.0, 1]), jnp.log(jnp.array([1, 2.0])))
    density = math.exp(-1 / 2) / (2 * math.pi * 2)
    assert float(normal.log_probability(jnp.array([0.0, 3]))) == approx(math.log(density))
    assert float(normal.entropy()) == approx(math.log(2 * math.pi * math.e * 2))


def rollout_of(action, reward, ended=True):
    """From rows of [time, env]. Nothing is seen, so the network is its biases."""
    action, reward = jnp.array(action), jnp.array(reward, float)
    seen, ended = jnp.zeros((*action.shape, 1, 1)), jnp.broadcast_to(jnp.array(ended), action.shape)
    return Rollout(seen, action, reward, ended, ended, seen, {"actor": (), "critic": ()})


def after(rollout, logits=(0.0, 0.0), **changes):
    """The logit of action 0, the value and the number of updates, after plain gradient descent."""
    time, envs = rollout.reward.shape
    plain = {"hidden": [], "optimiser": "sgd", "learning_rate": 1, "learning_rate_decay": 0}
    agent = make_agent(settings_with(envs=envs, rollout_steps=time, **plain | changes), TASK)
    state = agent.init(jax.random.key(0))
    state.weights.network["policy"]["bias"] = jnp.array(logits)
    state, learned = jax.jit(agent.learn)(state, rollout)
    policy, value = (state.weights.network[head]["bias"][0] for head in ("policy", "value"))
    return float(policy), float(value), int(learned.updates)


def test_a2c_follows_each_steps_own_advantage():
    # At even odds, d log p(a) / d logit 0 is 0.5 for action 0 and -0.5 for action 1.
    rollout = rollout_of([[0], [1]], [[4], [2]])
    assert after(rollout, agent="a2c") == approx(((0.5 * 4 - 0.5 * 2) / 2, 3, 1))
    assert after(rollout, agent="a2c", sum_losses=True, value_weight=0.25) == approx((1, 3, 1))


@pytest.mark.parametrize("returns", ["gae", "monte-carlo"])
def test_the_actors_loss_does_not_reach_the_critic(returns):
    changes = {"returns": returns, "update_episodes": 1, "value_weight": 0}
    assert after(rollout_of([[0]], [[4]]), agent="a2c", **changes) == approx((2, 0, 1))


def test_the_entropy_bonus_evens_the_odds():
    # With p = 3/4, dH / d logit = -p (1 - p) ln(p / (1 - p)).
    logit, *_ = after(rollout_of([[0]], [[0]]), (math.log(3), 0), agent="a2c", entropy_weight=2)
    assert logit == approx(math.log(3) - 2 * 3 / 16 * math.log(3), 1e-5)


def test_a3c_applies_stale_gradients_in_turn_each_at_its_own_rate():
    # Both gradients are taken at a value of 0. A fresh second one would give 1 + (8 - 1) = 8.
    rollout = rollout_of([[0, 0]], [[4, 8]])
    assert after(rollout, agent="a3c", learning_rate_spread=4) == approx((0.5 + 4, 1 + 8, 2), 1e-5)


def test_a3c_shares_its_rmsprop_statistics():
    # The mean square goes from 1 to (1 + 9) / 2 = 5, and then to (5 + 25) / 2 = 15.
    changes = {"rmsprop_decay": 0.5, "rmsprop_start": 1, "optimiser_epsilon": 1}
    _, value, _ = after(rollout_of([[0, 0]], [[3, 5]]), agent="a3c", optimiser="rmsprop", **changes)
    assert value == approx(3 / 6**0.5 + 5 / 4, 1e-5)


def test_ppo_stops_moving_once_the_ratio_is_clipped():
    # The first pass takes the logits to 0.5 and -0.5, so p from 0.5 to 0.731: a ratio of 1.46.
    rollout, p = rollout_of([[0]], [[1]]), 1 / (1 + math.exp(-1))
    assert after(rollout, agent="ppo", passes=2, clip_range=0.4) == approx((0.5, 1, 2))
    unclipped, *_ = after(rollout, agent="ppo", passes=2, clip_range=0.5)
    assert unclipped == approx(0.5 + p * (1 - p) / 0.5, 1e-5)


def test_reinforce_sums_standardised_returns_over_whole_episodes():
    # Two episodes are over. Their returns 0 + 0.5 x 4, 4 and 6 standardise to -1.22, 0 and 1.22.
    rollout = rollout_of([[1], [1], [0], [1]], [[0], [4], [6], [99]], [[0], [1], [1], [0]])
    rollout = rollout._replace(ended=rollout.ended > 0, terminated=rollout.terminated > 0)
    changes = {"agent": "pg", "standardise": True, "sum_losses": True}
    assert after(rollout, update_episodes=2, **changes) == approx((1.5**0.5, 12, 1), 1e-5)
    assert after(rollout, update_episodes=3, **changes) == (0, 0, 0)


def test_reinforce_differentiates_the_mixture_that_chose():
    # With p = 3/4 and epsilon 0.2, action 0 has 0.7, and d log / d logit = 0.8 p (1 - p) / 0.7.
    changes = {"agent": "pg", "update_episodes": 1, "epsilon": 0.2}
    logit, *_ = after(rollout_of([[0]], [[1]]), (math.log(3), 0), **changes)
    assert logit == approx(math.log(3) + 0.8 * 3 / 16 / 0.7, 1e-5)


add, keep = jax.jit(Episodes.add), jax.jit(Episodes.keep)


@given(st.lists(st.lists(st.booleans(), min_size=2, max_size=2), min_size=12, max_size=12))
def test_the_episode_buffer_gives_back_what_was_played(endings):
    rewards, ended = np.arange(24).reshape(12, 2), np.array(endings)
    episodes, found = Episodes.empty(TASK, envs=2, rollout_steps=3, rows=1, longest=4), []
    for start in range(0, 12, 3):
        part = slice(start, start + 3)
        rollout = rollout_of(rewards[part], rewards[part], ended[part])
        episodes, lengths = add(episodes, jax.tree.map(lambda x: x.swapaxes(0, 1), rollout))
        for time, env in np.argwhere(lengths):
            kept = keep(episodes, env, ago=2 - time, length=lengths[time, env])
            found.append(np.array(kept.whole.reward)[np.array(kept.valid())].tolist())

    expected, under_way = [], [[], []]
    for time, env in np.ndindex(12, 2):
        under_way[env].append(rewards[time, env])
        if ended[time, env] or len(under_way[env]) == 4:
            expected.append(under_way[env])
            under_way[env] = []
    assert found == expected
