"""The learning rules of the value agents, and the optimisers, against numbers worked by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pytest import approx

from probes import ONE_NUMBER, agent_for, rollout_of, settings_with
from rlcli import rl
from rlcli.agents.registry import AGENTS


@pytest.mark.parametrize(
    ("terminal", "played", "expected"),
    [
        ([0, 0, 0], [1, 1, 1], (1 + 0.5 * 4 + 0.25 * 16, 0.125, 3)),
        ([0, 0, 1], [1, 1, 1], (7, 0, 3)),
        ([0, 1, 0], [1, 1, 1], (3, 0, 2)),  # a lost life: play goes on, the window does not
        ([1, 0, 1], [1, 0, 1], (1, 0, 1)),
        ([0, 0, 0], [1, 1, 0], (3, 0.25, 2)),  # a time-out still bootstraps
        ([0, 1, 1], [1, 0, 1], (1, 0.5, 1)),  # flags beyond the ending are ignored
    ],
)
def test_n_step_return(terminal, played, expected):
    result = rl.n_step_return(
        reward=jnp.array([1.0, 4.0, 16.0]),
        terminal=jnp.array(terminal, bool),
        played=jnp.array(played, bool),
        gamma=0.5,
    )
    assert tuple(map(float, result)) == approx(expected)


def test_one_network_picks_and_the_other_values():
    online, target = jnp.array([1.0, 3.0, 2.0]), jnp.array([10.0, 4.0, 6.0])
    step = {"reward": 1.0, "discount": 0.5, "q_next_target": target}
    assert rl.double_q_target(q_next_online=online, **step) == 3
    assert rl.q_learning_target(**step) == 6


def test_no_gradient_flows_through_a_target():
    def total(q):
        step = {"reward": 1.0, "discount": 0.5, "q_next_target": q}
        return rl.q_learning_target(**step) + rl.double_q_target(q_next_online=q, **step)

    assert not jax.grad(total)(jnp.array([1.0, 3.0])).any()


def test_q_of_picks_each_rows_action():
    assert rl.q_of(jnp.array([[1.0, 2], [3, 4]]), jnp.array([1, 0])).tolist() == [2, 3]


def test_the_horizon_is_annealed_by_a_constant_factor():
    starts = {"anneal_steps": 100, "n_step_start": 16, "gamma_start": 0.9}
    agent = agent_for(ONE_NUMBER, n_step=4, gamma=0.999, **starts).agent
    found = [agent.horizon(step) for step in (0, 50, 100, 999)]
    np.testing.assert_allclose(found, [(16, 0.9), (8, 0.99), (4, 0.999), (4, 0.999)], rtol=1e-6)


def test_a_histogram_by_hand():
    # The edges are -2 to 2, and sigma is 0.75. Phi(4/3) is 0.90879, and Phi(8/3) is 0.99617.
    histogram, inner, outer = rl.Histogram(bins=4, limit=2), 0.40879 / 0.99234, 0.08738 / 0.99234
    assert histogram.spread(jnp.array(0.0)).tolist() == approx([outer, inner, inner, outer], 1e-3)
    assert (histogram.spread(jnp.array(99.0)) == histogram.spread(jnp.array(2.0))).all()
    logits = jnp.log(jnp.array([0.1, 0.2, 0.3, 0.4]))
    assert histogram.mean(logits) == approx(-0.15 - 0.1 + 0.15 + 0.6)
    entropy = -outer * np.log(0.1 * 0.4) - inner * np.log(0.2 * 0.3)
    assert histogram.loss(logits=logits, target=jnp.array(0.0)) == approx(entropy, 1e-3)


@pytest.mark.parametrize("value", [0.01, -0.3, 1.0, 8.5, -40.0, 100.0])
def test_ataris_histogram_holds_every_value_of_clipped_rewards(value):
    """At a gamma of 0.99 they reach 100. A bias of 1% in each backup would double a value."""
    preset = AGENTS["dddqn"].presets["default"]["atari"]
    histogram = rl.Histogram(*(preset[f"value_{x}"] for x in ("bins", "limit", "symlog")))
    assert histogram.mean(jnp.log(histogram.spread(jnp.array(value)))) == approx(value, 1e-3)


def test_epsilon_greedy_strays_as_often_as_it_is_told():
    q, keys = jnp.tile(jnp.array([0.0, 5, 1]), (4000, 1)), jax.random.split(jax.random.key(0), 4000)
    choose = jax.jit(rl.epsilon_greedy)
    assert (choose(q, keys, 0.0) == 1).all()
    assert np.bincount(choose(q, keys, 0.3)) / 4000 == approx([0.1, 0.8, 0.1], abs=0.02)
    assert choose(q[:50], keys[:50], 1.0).tolist() == choose(q, keys, 1.0)[:50].tolist()


def test_importance_weights():
    assert rl.importance_weights(jnp.array([1.0, 4.0]), 0.5).tolist() == approx([4 / 3, 2 / 3])


def constant(*q):
    output = {"kernel": jnp.zeros((2, 1)), "bias": jnp.array(q, float)}
    return {"params": {"q": {"output": output}}}


@pytest.mark.parametrize(
    ("changes", "errors", "loss"),
    [
        # Online Q is (1, 2) and target Q is (8, 4), so the double target is r + 0.5 x 4.
        ({}, [3, 0.5], (0.5 * 2.5 + 1.5 * 0.125) / 2),
        ({"loss": "squared"}, [3, 0.5], (0.5 * 9 + 1.5 * 0.25) / 2),
        ({"double": False}, [5, 2.5], (0.5 * 4.5 + 1.5 * 2) / 2),
    ],
)
def test_loss(changes, errors, loss):
    agent = agent_for(ONE_NUMBER, hidden=[], dueling=False, **changes).agent
    state = jax.jit(agent.init)(jax.random.key(0))
    weights, seen = state.weights._replace(variables=constant(1, 2)), jnp.zeros((2, 1, 1))
    batch = rl.Transitions(seen, jnp.array([0, 1]), jnp.array([2, 0.5]), jnp.full(2, 0.5), seen)
    td_target = agent.td_target(state._replace(weights=weights, target=constant(8, 4)), batch)
    found, _, figures = agent.loss(weights, batch, td_target, jnp.array([0.5, 1.5]))
    assert float(found) == approx(loss)
    assert figures["td_error"].tolist() == approx(errors)


def learn_steps(count, **changes):
    """Return the state after each of `count` steps, where action 0 ends an episode and pays 1.

    Q is a bias that starts at 0, and an update closes half of its gap to 1.
    """
    values = {"envs": 1, "rollout_steps": 1, "hidden": [], "dueling": False, "warmup_steps": 0}
    values |= {"optimiser": "sgd", "learning_rate": 0.5, "learning_rate_decay": 0}
    agent = agent_for(ONE_NUMBER, **values | {"update_steps": 1} | changes).agent
    state, update, states = jax.jit(agent.init)(jax.random.key(0)), jax.jit(agent.update), []
    for step in range(count):
        state, _ = update(state, rollout_of([[0]], [[1]]), step)
        states.append(state)
    return states


def bias(variables):
    return float(variables["params"]["q"]["output"]["bias"][0])


def test_a_hard_target_is_copied_once_a_period():
    states = learn_steps(4, target_steps=2)
    assert [bias(state.weights.variables) for state in states] == [0.5, 0.75, 0.875, 0.9375]
    assert [bias(state.target) for state in states] == [0, 0.75, 0.75, 0.9375]


def test_weight_decay_shrinks_by_the_rate():
    states = learn_steps(2, weight_decay=0.2)
    assert [bias(state.weights.variables) for state in states] == approx([0.5, 0.75 - 0.05])


def test_a_soft_target_moves_by_tau():
    states = learn_steps(2, target_steps=1, tau=0.1)
    assert [bias(state.target) for state in states] == approx([0.05, 0.9 * 0.05 + 0.075])


def test_a_soft_target_makes_up_for_periods_between_updates():
    states = learn_steps(2, update_steps=2, target_steps=1, tau=0.5)
    assert [bias(state.target) for state in states] == [0, 0.75 * 0.5]


def test_updates_wait_for_the_warm_up_and_then_keep_their_period():
    states = learn_steps(7, warmup_steps=3, update_steps=2)
    assert [bias(state.weights.variables) for state in states] == [0, 0, 0, 0, 0.5, 0.5, 0.75]


def test_a_priority_is_the_error_to_its_exponent():
    _, second = learn_steps(2, priority_exponent=0.5)
    assert np.sort(second.replay.priorities.blocks, axis=None)[-3:] == approx(
        [0, 0.501**0.5, 0.501**0.5]
    )


def test_the_policy_is_a_moving_average_of_the_weights():
    *_, before, after = learn_steps(50, average_steps=4, learning_rate=0.01)
    assert bias(after.average) == approx(
        0.75 * bias(before.average) + 0.25 * bias(after.weights.variables)
    )
    (only,) = learn_steps(1, average_steps=1000)
    assert bias(only.average) == 0.5


def test_epsilon_falls_after_the_warm_up():
    agent = agent_for(ONE_NUMBER, epsilon_start=0.9, epsilon_end=0.1, epsilon_steps=200)
    assert [float(agent.epsilon(s)) for s in (0, 99, 100, 200, 300, 9999)] == approx(
        [1, 1, 0.9, 0.5, 0.1, 0.1]
    )


def descend(loss, params, optimiser, learning_rate=0.1):
    """Return the state and the figures after a gradient step on `loss(params)`."""
    state = rl.TrainState(rl.Weights({"params": params}, None, 0), optimiser.init(params), None)
    return rl.gradient_step(state, lambda w: (loss(w.params), w, {}), optimiser, learning_rate)


def steps_taken(gradient, **changes):
    optimiser = rl.make_optimiser(settings_with(**changes))
    state, _ = descend(lambda x: x @ jnp.array(gradient), jnp.zeros(len(gradient)), optimiser)
    return (-state.weights.params).tolist()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("sgd", 0.1 * 2),
        ("adam", 0.1 * 2 / (2 + 0.01)),
        ("rmsprop", 0.1 * 2 / (0.1 * 4 + 0.01) ** 0.5),
        ("adagrad", 0.1 * 2 / (0.1 + 4 + 0.01) ** 0.5),
        ("adadelta", 0.1 * 2 * (0.01 / (0.1 * 4 + 0.01)) ** 0.5),
    ],
)
def test_each_name_builds_its_own_optimiser(name, expected):
    assert steps_taken([2.0], optimiser=name, optimiser_epsilon=0.01) == approx([expected], 1e-4)


def test_rmsprop_with_its_epsilon_outside_the_root():
    changes = {"rmsprop_decay": 0.99, "rmsprop_epsilon_inside": False, "optimiser_epsilon": 0.3}
    assert steps_taken([2.0], optimiser="rmsprop", **changes) == approx([0.1 * 2 / 0.5], 1e-4)


def test_centred_rmsprop_divides_by_the_deviation():
    # The mean is 1 and the mean square 2, so the variance is 1.
    changes = {"rmsprop_decay": 0.5, "rmsprop_centred": True, "optimiser_epsilon": 3}
    assert steps_taken([2.0], optimiser="rmsprop", **changes) == approx([0.1 * 2 / 2], 1e-4)


def test_a_gradient_is_clipped_and_its_norm_is_reported_before_that():
    optimiser = rl.make_optimiser(settings_with(optimiser="sgd", max_gradient_norm=1))
    state, figures = descend(lambda x: 7 + x @ jnp.array([3.0, 4]), jnp.zeros(2), optimiser)
    assert state.weights.params.tolist() == approx([-0.06, -0.08])
    assert figures == approx({"loss": 7, "gradient_norm": 5, "learning_rate": 0.1})


def test_a_rate_decays_linearly_and_then_stays():
    rates = [float(rl.linear_decay(0.1, 0.8, step=step, steps=2)) for step in range(4)]
    assert rates == approx([0.1, 0.06, 0.02, 0.02])


def test_a_rate_that_does_not_decay_is_the_same_to_the_last_bit():
    rates = rl.linear_decay(1e-4, 0.0, step=jnp.arange(1000), steps=777)
    assert set(rates.tolist()) == {float(np.float32(1e-4))}


def test_the_value_agents_rate_decays_over_its_updates():
    # Of four updates, the second has 0.5 x 3/4.
    states = learn_steps(2, steps=4, learning_rate_decay=1)
    assert bias(states[1].weights.variables) == approx(0.5 + 0.375 * 0.5)


def add(total, number):
    return total + number, {"square": number**2}


def test_loops_of_updates_count_them_and_give_mean_figures():
    expected = 9, {"updates": 3, "square": approx(29 / 3)}
    assert jax.device_get(rl.scan_updates(add, 0, jnp.arange(2, 5))) == expected
    assert jax.device_get(rl.loop_updates(add, 0, 2, 5)) == expected
    assert jax.device_get(rl.loop_updates(add, 0, 2, 2)) == (0, {"updates": 0, "square": 0})


def test_each_epoch_of_minibatches_is_a_new_order_without_repeats():
    indices = np.array(rl.minibatch_indices(jax.random.key(0), 10, 4, epochs=3))
    assert indices.shape == (6, 4) and set(indices.ravel()) <= set(range(10))
    epochs = indices.reshape(3, 8)
    assert [len(set(epoch)) for epoch in epochs] == [8] * 3 and len(set(map(tuple, epochs))) == 3
    assert rl.minibatch_indices(jax.random.key(0), 3, 4, epochs=2).shape == (2, 3)


def test_flattened_steps_stay_together():
    batch = rl.flatten_steps({"a": np.array([[1, 2], [3, 4]]), "b": np.arange(8).reshape(2, 2, 2)})
    np.testing.assert_equal(rl.take(batch, 1), {"a": 3, "b": [4, 5]})
