"""The learning rules of the policy agents, against numbers worked by hand."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from probes import ONE_LEVER, ONE_NUMBER, agent_for, rollout_of, with_extras
from rlcli import rl


@pytest.mark.parametrize(
    ("terminal", "done", "lambda_", "expected"),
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
def test_generalised_advantages(terminal, done, lambda_, expected):
    found = rl.gae(
        reward=jnp.array([1.0, 2, 4]),
        value=jnp.array([2.0, 4, 8]),
        next_value=jnp.array([4.0, 8, 16]),
        discount=0.5 * (1 - jnp.array(terminal)),
        done=jnp.array(done, bool),
        lambda_=lambda_,
    )
    assert found.tolist() == approx(expected)


def test_discounted_returns_stop_where_the_discount_is_zero():
    found = rl.discounted_returns(jnp.array([1.0, 2, 4, 8]), jnp.array([0.5, 0, 0.5, 0.5]))
    assert found.tolist() == [2, 2, 8, 8]


@pytest.mark.parametrize(("truncated", "expected"), [(False, [20, 30, 70]), (True, [50, 30, 70])])
def test_the_value_after_a_time_limit_is_that_of_the_last_observation(truncated, expected):
    value, next_state = jnp.array([[10.0], [20], [30]]), jnp.array([[5.0], [3], [7]])
    found = rl.next_values(lambda x: 10 * x, next_state, value, jnp.array([[truncated], [0], [0]]))
    assert found[:, 0].tolist() == expected


def test_standardising_sees_only_what_is_valid():
    valid = jnp.array([True, True, False])
    assert rl.standardise(jnp.array([1.0, 5, 99]), valid)[:2].tolist() == approx([-1, 1])


@given(st.floats(-1e6, 1e6, width=32))
def test_equal_returns_standardise_to_zero(value):
    assert not rl.standardise(jnp.full(7, value), jnp.ones(7, bool)).any()


def test_a_single_advantage_is_not_standardised_away():
    assert rl.standardise(jnp.array([[-3.0]])).item() == -3
    assert rl.standardise(jnp.array([-3.0, 99]), jnp.array([True, False]))[0] == -3


def test_the_clipped_objective_takes_the_worse_of_the_two():
    ratio, advantage = jnp.array([1.5, 0.5, 1.5, 0.5, 1.1]), jnp.array([2.0, 2, -2, -2, 2])
    found = rl.clipped_surrogate_loss(ratio=ratio, advantage=advantage, clip_range=0.2)
    assert (-found).tolist() == approx([2.4, 1, -3, -1.6, 2.2])


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (lambda x, y: rl.policy_gradient_loss(log_prob=x, advantage=y), (-3, -3)),
        (lambda x, y: rl.clipped_surrogate_loss(ratio=x, advantage=y, clip_range=0.2), (-3, -3)),
        (lambda x, y: rl.value_loss(value=x, target=y), (4, -4)),
    ],
)
def test_a_loss_moves_the_prediction_and_never_its_target(loss, expected):
    value, gradients = jax.value_and_grad(loss, (0, 1))(1.0, 3.0)
    assert (value, *gradients) == (*expected, 0)


def test_approx_kl():
    found = rl.approx_kl(jnp.log(jnp.array([1, 2, 0.5])))
    assert found.tolist() == approx([0, 1 - math.log(2), math.log(2) - 0.5], 1e-5)


@pytest.mark.parametrize(
    ("value", "target", "expected"),
    [
        ([0, 4, 9], [0, 4, 0], 1),
        ([7, 7, 9], [0, 4, 0], 0),
        ([1, 3, 9], [0, 4, 0], 1 - 1 / 4),
        ([4, 0, 9], [0, 4, 0], 1 - 16 / 4),
        ([1, 3, 9], [2, 2, 0], math.nan),
    ],
)
def test_explained_variance_of_the_valid_steps(value, target, expected):
    value, target, valid = jnp.array(value, float), jnp.array(target, float), jnp.arange(3) < 2
    found = rl.explained_variance(value=value, target=target, valid=valid)
    assert float(found) == approx(expected, nan_ok=True)


def test_distributions():
    coin = rl.Categorical(jnp.log(jnp.array([0.25, 0.75])))
    assert float(coin.entropy()) == approx(0.25 * math.log(4) + 0.75 * math.log(4 / 3))
    assert coin.mixed(0.2).scores().tolist() == approx([0.3, 0.7])
    normal = rl.Gaussian(jnp.array([0.0, 1]), jnp.log(jnp.array([1, 2.0])))
    density = math.exp(-1 / 2) / (2 * math.pi * 2)
    assert float(normal.log_prob(jnp.array([0.0, 3]))) == approx(math.log(density))
    assert float(normal.entropy()) == approx(math.log(2 * math.pi * math.e * 2))


@pytest.mark.parametrize(
    ("epsilon", "sample", "share"), [(0, False, 0), (0, True, 0.25), (0.2, False, 0.1)]
)
def test_an_action_is_the_mode_or_a_draw_or_random(epsilon, sample, share):
    policy = rl.Categorical(jnp.log(jnp.tile(jnp.array([0.25, 0.75]), (4000, 1))))
    keys = jax.random.split(jax.random.key(0), 4000)
    action = rl.choose_action(policy, keys, ONE_NUMBER.actions, epsilon=epsilon, sample=sample)
    assert np.mean(action == 0) == approx(share, rel=0.15)


def updated(rollout, logits=(0.0, 0.0), **changes):
    """Return the parameters and the figures after plain gradient descent on a rollout."""
    time, envs = rollout.reward.shape
    plain = {"hidden": [], "optimiser": "sgd", "learning_rate": 1, "learning_rate_decay": 0}
    agent = agent_for(ONE_NUMBER, envs=envs, rollout_steps=time, **plain | changes).agent

    def update():
        state = agent.init(jax.random.key(0))
        state.weights.params["policy"]["bias"] = jnp.array(logits)
        played = with_extras(agent, state.weights, jax.tree.map(jnp.asarray, rollout))
        state, figures = agent.update(state, played, 0)
        return state.weights.params, {"updates": 1} | figures

    return jax.device_get(jax.jit(update)())


def after(rollout, logits=(0.0, 0.0), **changes):
    """Return the logit of action 0, the value, and the number of updates."""
    params, figures = updated(rollout, logits, **changes)
    return params["policy"]["bias"][0], params["value"]["bias"][0], figures["updates"]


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


@pytest.mark.parametrize("spec", [ONE_NUMBER, ONE_LEVER])
def test_ppo_keeps_from_acting_what_its_network_gives_for_the_rollout(spec):
    agent = agent_for(spec, "ppo", network="lstm", lstm_size=2).agent

    @jax.jit
    def both(key):
        weights, seen = agent.init(key).weights, jax.random.normal(key, (4, 1, 1))
        weights = weights._replace(normaliser=weights.normaliser.replace(reward_scale=3.0))
        keys, carry = jax.random.split(key, 4), agent.initial_carry(4)
        chosen = agent.act(weights, seen, carry, keys, epsilon=0, sample=True)
        no = jnp.zeros(4, bool)
        step = rl.Rollout(seen, chosen.action, no, no, no, no, seen, carry)
        rollout = with_extras(agent, weights, jax.tree.map(lambda x: x[None], step))
        return chosen.extras, rl.take(rollout.extras, 0)

    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, 1e-5), *both(jax.random.key(0)))


def test_ppo_stops_moving_once_the_ratio_is_clipped():
    # The first pass takes the logits to 0.5 and -0.5, so p from 0.5 to 0.731: a ratio of 1.46.
    rollout, p = rollout_of([[0]], [[1]]), 1 / (1 + math.exp(-1))
    assert after(rollout, agent="ppo", update_epochs=2, clip_range=0.4) == approx((0.5, 1, 2))
    unclipped, *_ = after(rollout, agent="ppo", update_epochs=2, clip_range=0.5)
    assert unclipped == approx(0.5 + p * (1 - p) / 0.5, 1e-5)


@pytest.mark.parametrize(("target_kl", "updates"), [(0.054, 1), (0.056, 3)])
def test_ppo_ends_its_updates_past_the_target_kl(target_kl, updates):
    # After one pass the ratio is 1.462, and 0.462 - ln 1.462 = 0.0822 is 1.5 times 0.0548.
    changes = {"update_epochs": 3, "clip_range": 0.4, "target_kl": target_kl, "value_weight": 0.25}
    found = after(rollout_of([[0]], [[1]]), agent="ppo", **changes)
    assert found == approx((0.5, 1 - 0.5**updates, updates))


def test_ppo_reports_means_over_its_minibatches():
    # As above. The first pass has a ratio of 1 and a value of 0, the second is clipped and has 1.
    _, figures = updated(rollout_of([[0]], [[1]]), agent="ppo", update_epochs=2, clip_range=0.4)
    p = 1 / (1 + math.exp(-1))
    entropy = (math.log(2) - p * math.log(p) - (1 - p) * math.log(1 - p)) / 2
    expected = {
        **{"policy_loss": -(1 + 1.4) / 2, "value_loss": 1 / 2, "loss": -1.2 + 0.5 / 2},
        **{"approx_kl": (2 * p - 1 - math.log(2 * p)) / 2, "clip_fraction": 1 / 2},
        **{"entropy": entropy, "gradient_norm": 1.5**0.5 / 2, "learning_rate": 1, "updates": 2},
    }
    assert math.isnan(figures.pop("explained_variance"))
    assert figures == approx(expected, 1e-4)


def test_reinforce_sums_standardised_returns_over_whole_episodes():
    # Two episodes are over. Their returns 0 + 0.5 x 4, 4 and 6 standardise to -1.22, 0 and 1.22.
    rollout = rollout_of([[1], [1], [0], [1]], [[0], [4], [6], [99]], [[0], [1], [1], [0]])
    changes = {"agent": "pg", "standardise": True, "sum_losses": True}
    assert after(rollout, update_episodes=2, **changes) == approx((1.5**0.5, 12, 1), 1e-5)
    assert after(rollout, update_episodes=3, **changes) == (0, 0, 0)


def test_reinforce_differentiates_the_mixture_that_chose():
    # With p = 3/4 and epsilon 0.2, action 0 has 0.7, and d log / d logit = 0.8 p (1 - p) / 0.7.
    changes = {"agent": "pg", "update_episodes": 1, "epsilon": 0.2}
    logit, *_ = after(rollout_of([[0]], [[1]]), (math.log(3), 0), **changes)
    assert logit == approx(math.log(3) + 0.8 * 3 / 16 / 0.7, 1e-5)


@jax.jit
def feed(buffer, rollout):
    """Return the buffer, and the rewards of each episode that it handed over, with -1 to pad."""

    def keep(state, episodes):
        kept, count = state
        rewards = jnp.where(episodes.valid, episodes.reward, -1)[:, 0]
        return (kept.at[count].set(rewards), count + 1), {}

    buffer, (kept, _), figures = buffer.feed(rollout, keep, (jnp.zeros((6, 4)), 0))
    return buffer, kept, figures["updates"]


@given(st.lists(st.lists(st.booleans(), min_size=2, max_size=2), min_size=12, max_size=12))
def test_the_episode_buffer_gives_back_what_was_played(endings):
    rewards, ended, found = np.arange(24).reshape(12, 2), np.array(endings), []
    buffer = rl.EpisodeBuffer.empty(ONE_NUMBER, envs=2, rollout_steps=3, episodes=1, longest=4)
    for start in range(0, 12, 3):
        part = slice(start, start + 3)
        buffer, kept, count = feed(buffer, rollout_of(rewards[part], rewards[part], ended[part]))
        found += [row[row >= 0].tolist() for row in np.array(kept)[: int(count)]]

    expected, under_way = [], [[], []]
    for time, env in np.ndindex(12, 2):
        under_way[env].append(rewards[time, env])
        if ended[time, env] or len(under_way[env]) == 4:
            expected.append(under_way[env])
            under_way[env] = []
    assert found == expected
