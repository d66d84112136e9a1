"""The rules of sac and td3, against numbers worked by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import integrate, stats

from probes import ONE_LEVER, agent_for, rollout_of
from rlcli import UserError, rl

SEEN = jnp.zeros((1, 1, 1))
BATCH = rl.Transitions(SEEN, jnp.array([[0.5]]), jnp.ones(1), jnp.full(1, 0.5), SEEN)


def linear(slopes, biases):
    """Return a network with no hidden layer, whose outputs are `slopes` x action + `biases`."""
    kernel = jnp.array([[0, slope] for slope in slopes], float)
    return {"mlp": {"output": {"kernel": kernel, "bias": jnp.array(biases, float)}}}


def variables(actor, q1, q2):
    output = {"kernel": jnp.zeros((len(actor), 1)), "bias": jnp.array(actor, float)}
    critics = {"q1": linear(*q1), "q2": linear(*q2)}
    temperature = {"log": jnp.log(0.2)}
    parts = {"actor": {"mlp": {"output": output}}, "critics": critics, "temperature": temperature}
    return {"params": parts}


def agent_with(name, online, target, **changes):
    agent = agent_for(ONE_LEVER, name, hidden=[], **changes).agent
    normaliser = rl.Normaliser.from_settings(agent.settings, ONE_LEVER)
    weights = rl.Weights(online, normaliser, jnp.uint32(0))
    return agent, rl.ReplayState(weights, target, None, None, None)


def test_sac_by_hand():
    """The noise 1 gives u = 0.5 + 0.5, so a = 0.76159, and log pi = -0.72579 + 0.86756."""
    online = variables([0.5, np.log(0.5)], ([1], [0]), ([3], [1]))
    agent, state = agent_with("sac", online, variables([9, 9], ([2], [1]), ([-1], [4])))
    noise, action, log_prob = jnp.ones((1, 1)), 0.76159, 0.14177
    target = agent.td_target(state, BATCH, noise)
    assert target.item() == approx(1 + 0.5 * (2 * action + 1 - 0.2 * log_prob), abs=1e-4)
    loss, *_ = agent.critic_loss(state.weights, BATCH, jnp.array([[2.0]]))
    assert loss == approx((1.5**2 + 0.5**2) / 2)
    loss, _, figures = agent.actor_loss(state.weights, SEEN, noise)
    assert (loss, figures["entropy"]) == approx((0.2 * log_prob - action, -log_prob), abs=1e-4)
    assert agent.temperature_loss(state.weights, entropy=2)[0] == approx(np.log(0.2) * (2 + 1))


@pytest.mark.parametrize(("pessimism", "bound"), [(0, 5), (1, 3), (2, 1)])
def test_pessimism_takes_deviations_off_the_critics_mean(pessimism, bound):
    """The critics say 3 and 7, so their mean is 5 and their deviation 2."""
    both = variables([0.5, np.log(0.5)], ([0], [3]), ([0], [7]))
    agent, state = agent_with("sac", both, both, pessimism=pessimism, entropy_backup=False)
    noise = jnp.ones((1, 1))
    assert agent.td_target(state, BATCH, noise).item() == approx(1 + 0.5 * bound)
    loss, *_ = agent.actor_loss(state.weights, SEEN, noise)
    assert loss == approx(0.2 * 0.14177 - bound, abs=1e-4)


def test_tqc_drops_the_highest_of_the_pooled_quantiles():
    critics = ([0] * 3, [1, 2, 3]), ([0] * 3, [9, 0, 8])
    both = variables([0.5, np.log(0.5)], *critics)
    agent, state = agent_with("sac", both, both, quantiles=3, dropped_quantiles=1)
    (target,) = agent.td_target(state, BATCH, jnp.ones((1, 1)))
    assert target.tolist() == approx([1 + (z - 0.2 * 0.14177) / 2 for z in (0, 1, 2, 3)], abs=1e-4)
    loss, *_ = agent.actor_loss(state.weights, SEEN, jnp.ones((1, 1)))
    assert loss == approx(0.2 * 0.14177 - 23 / 6, abs=1e-4)
    with pytest.raises(UserError, match="Dropping 2 of 2 quantiles"):
        agent_for(ONE_LEVER, "sac", quantiles=2)


def test_the_quantile_loss_by_hand():
    """The levels are 1/4 and 3/4. The errors are 0.5 and 3 for the first, and -2.5 and 0 next."""
    loss = rl.quantile_loss(quantiles=jnp.array([0.0, 3]), targets=jnp.array([0.5, 3]))
    assert loss == approx((0.25 * 0.125 + 0.25 * 2.5 + 0.25 * 2 + 0) / 4)


def test_td3_by_hand():
    """The target's action is 0.6. Noise of 0.8 is cut to 0.5, and the sum to 1."""
    online = variables([0.5], ([3], [1]), ([1], [0]))
    agent, state = agent_with("td3", online, variables([np.arctanh(0.6)], ([2], [1]), ([-1], [3])))
    targets = [agent.td_target(state, BATCH, jnp.full((1, 1), x)).item() for x in (4, -4, -1)]
    assert targets == approx([1 + 0.5 * q for q in (3 - 1, 2 * 0.1 + 1, 2 * 0.4 + 1)])
    assert agent.critic_loss(state.weights, BATCH, jnp.array([2.0]))[0] == approx(1.25)
    assert agent.actor_loss(state.weights, SEEN)[0] == approx(-(3 * np.tanh(0.5) + 1))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sac", "td3"])
def test_only_the_critics_loss_moves_the_critics(name):
    """Critics that are right get no gradient from their own loss. The actor's has one in them."""
    plain = {"envs": 1, "rollout_steps": 1, "hidden": [], "optimiser": "sgd", "warmup_steps": 0}
    agent = agent_for(ONE_LEVER, name, update_steps=1, policy_delay=2, tau=0.25, **plain).agent
    state = agent.init(jax.random.key(0))
    critics = {"critics": dict.fromkeys(("q1", "q2"), linear([2], [1]))}
    weights = state.weights.with_params(state.weights.params | critics)
    states = [state._replace(weights=weights, target=weights.variables)]
    yes, seen, one = np.ones((1, 1), bool), SEEN[None], np.ones((1, 1), "f")
    rollout, update = (
        rl.Rollout(seen, one[None], 3 * one, yes, ~yes, 0 * one, seen),
        jax.jit(agent.update),
    )
    for step in range(2):
        states.append(update(states[-1], rollout, step)[0])

    def mean(variables):
        return variables["params"]["actor"]["mlp"]["output"]["bias"][0]

    np.testing.assert_equal(
        *jax.device_get((states[2].weights.params["critics"], critics["critics"]))
    )
    first, delayed, moved = (mean(state.weights.variables) for state in states)
    assert first == delayed == 0 != moved
    assert mean(states[2].target) == approx(0.25 * moved)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sac", "td3"])
def test_an_update_learns_n_step_returns(name):
    """The rewards are 1 and then 2, so both steps have a return of 2. The critics begin at 0."""
    once = {"envs": 1, "warmup_steps": 0, "update_steps": 2, "policy_delay": 1}
    agent = agent_for(ONE_LEVER, name, n_step=2, gamma=0.5, **once).agent
    rollout = rollout_of([[0], [0]], [[1], [2]], terminated=[[False], [True]])
    rollout = rollout._replace(action=np.zeros((2, 1, 1), "f"))
    _, figures = jax.jit(agent.update)(agent.init(jax.random.key(0)), rollout, 0)
    assert figures["value_loss"] == approx(2**2)


@given(st.floats(-2, 2), st.floats(-2, 0))
def test_the_squashed_density_agrees_with_numerical_integration(mean, log_std):
    noise = np.linspace(-4, 2, 3001, dtype="f")[:, None]
    policy = rl.SquashedGaussian(*(np.full_like(noise, x) for x in (mean, log_std)))
    action, log_prob = jax.jit(policy.action_of)(noise)
    below = integrate.cumulative_trapezoid(np.exp(log_prob), action[:, 0])
    assert below == approx(stats.norm.cdf(noise[1:, 0]), abs=2e-3)


def test_the_squashed_density_is_finite_at_the_bounds():
    def log_prob(mean):
        return rl.SquashedGaussian(mean, jnp.zeros(2)).action_of(jnp.zeros(2))[1]

    value, gradient = jax.value_and_grad(log_prob)(jnp.array([-50.0, 50]))
    assert value == approx(2 * (100 - np.log(4) - np.log(2 * np.pi) / 2))
    assert gradient.tolist() == approx([-2, 2])


@pytest.mark.parametrize("correlation", [0, 0.9])
def test_noise_has_its_correlation_and_a_deviation_of_one(correlation):
    noise = rl.CorrelatedNoise(size=2, correlation=correlation)
    keys = jax.random.split(jax.random.key(0), (40, 8000))
    _, drawn = jax.lax.scan(lambda *x: noise.draw(*x)[::-1], noise.initial_carry(8000), keys)
    found = np.cov(drawn[-2].ravel(), drawn[-1].ravel())
    np.testing.assert_allclose(found, [[1, correlation], [correlation, 1]], atol=0.06)
