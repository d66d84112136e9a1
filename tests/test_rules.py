"""Learning rules, against numbers worked by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pytest import approx
from rlcli.rl.specs import Part, Task

from probes import settings_with
from rlcli.agents.dqn import DQN
from rlcli.rl.agent import Rollout
from rlcli.rl.optimisers import Optimiser
from rlcli.rl.replay import Batch
from rlcli.rl.returns import importance_weights, n_step_return, q_target

TASK = Task(Part("vector", (1,), "float32"), stack=1, actions=2)


@pytest.mark.parametrize(
    ("terminated", "played", "expected"),
    [
        ([0, 0, 0], [1, 1, 1], (1 + 0.5 * 4 + 0.25 * 16, 0.125, 3)),
        ([0, 0, 1], [1, 1, 1], (7, 0, 3)),
        ([0, 1, 0], [1, 1, 1], (3, 0, 2)),  # a lost life: play goes on, the window does not
        ([1, 0, 1], [1, 0, 1], (1, 0, 1)),
        ([0, 0, 0], [1, 1, 0], (3, 0.25, 2)),  # a time-out still bootstraps
        ([0, 1, 1], [1, 0, 1], (1, 0.5, 1)),  # flags beyond the ending are ignored
    ],
)
def test_n_step_return(terminated, played, expected):
    result = n_step_return(
        rewards=jnp.array([1.0, 4.0, 16.0]),
        terminated=jnp.array(terminated, bool),
        played=jnp.array(played, bool),
        gamma=0.5,
    )
    assert tuple(map(float, result)) == approx(expected)


def test_one_network_picks_and_the_other_values():
    online, target = jnp.array([1.0, 3.0, 2.0]), jnp.array([10.0, 4.0, 6.0])
    assert q_target(reward=1.0, discount=0.5, chooser=online, valuer=target) == 3
    assert q_target(reward=1.0, discount=0.5, chooser=target, valuer=target) == 6


def test_importance_weights():
    assert importance_weights(jnp.array([1.0, 4.0]), 0.5).tolist() == approx([4 / 3, 2 / 3])


def constant(*q):
    return {"q": {"output": {"kernel": jnp.zeros((2, 1)), "bias": jnp.array(q, float)}}}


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
    agent = DQN(settings_with(hidden=[], dueling=False, **changes), TASK)
    state = agent.init(jax.random.key(0))._replace(online=constant(1, 2), target=constant(8, 4))
    seen = jnp.zeros((2, 1, 1))
    batch = Batch(seen, jnp.array([0, 1]), jnp.array([2, 0.5]), jnp.array([0.5, 0.5]), seen)
    result = agent.loss(state.online, state, batch, jnp.array([0.5, 1.5]))
    assert float(result[0]) == approx(loss)
    assert result[1].tolist() == approx(errors)


def learn_steps(count, **changes):
    """The state after each of `count` steps, in which action 0 ends an episode with reward 1.

    Q is a bias that starts at 0, and an update closes half of its gap to 1.
    """
    values = {"envs": 1, "rollout_steps": 1, "hidden": [], "dueling": False, "warmup_steps": 0}
    values |= {"optimiser": "sgd", "learning_rate": 0.5, "learning_rate_decay": 0}
    agent = DQN(settings_with(**values | {"update_steps": 1} | changes), TASK)
    state, learn, states = agent.init(jax.random.key(0)), jax.jit(agent.learn), []
    for _ in range(count):
        seen, yes = jnp.zeros((1, 1, 1, 1)), jnp.ones((1, 1), bool)
        state, _ = learn(state, Rollout(seen, jnp.zeros((1, 1), int), 1.0 * yes, yes, yes, seen))
        states.append(state)
    return states


def bias(parameters):
    return float(parameters["q"]["output"]["bias"][0])


def test_a_hard_target_is_copied_once_a_period():
    states = learn_steps(4, target_steps=2)
    assert [bias(state.online) for state in states] == [0.5, 0.75, 0.875, 0.9375]
    assert [bias(state.target) for state in states] == [0, 0.75, 0.75, 0.9375]


def test_a_soft_target_moves_by_tau():
    states = learn_steps(2, target_steps=1, tau=0.1)
    assert [bias(state.target) for state in states] == approx([0.05, 0.9 * 0.05 + 0.075])


def test_a_soft_target_makes_up_for_periods_between_updates():
    states = learn_steps(2, update_steps=2, target_steps=1, tau=0.5)
    assert [bias(state.target) for state in states] == [0, 0.75 * 0.5]


def test_updates_wait_for_the_warm_up_and_then_keep_their_period():
    states = learn_steps(7, warmup_steps=3, update_steps=2)
    assert [bias(state.online) for state in states] == [0, 0, 0, 0, 0.5, 0.5, 0.75]


def test_a_priority_is_the_error_to_its_exponent():
    _, second = learn_steps(2, priority_exponent=0.5)
    assert np.sort(second.replay.priorities.blocks, axis=None)[-3:] == approx(
        [0, 0.501**0.5, 0.501**0.5]
    )


def test_the_policy_is_a_moving_average_of_the_weights():
    *_, before, after = learn_steps(50, average_steps=4, learning_rate=0.01)
    assert bias(after.average) == approx(0.75 * bias(before.average) + 0.25 * bias(after.online))
    (only,) = learn_steps(1, average_steps=1000)
    assert bias(only.average) == 0.5


def test_epsilon_falls_after_the_warm_up():
    agent = DQN(settings_with(epsilon_start=0.9, epsilon_end=0.1, epsilon_steps=200), TASK)
    assert [float(agent.epsilon(s)) for s in (0, 99, 100, 200, 300, 9999)] == approx(
        [1, 1, 0.9, 0.5, 0.1, 0.1]
    )


def steps_taken(gradient, count=1, **changes):
    optimiser = Optimiser(settings_with(learning_rate=0.1, **changes), span=2)
    weights = jnp.zeros(len(gradient))
    state = optimiser.init(weights)
    for number in range(count):
        weights, state = optimiser.step(weights, state, jnp.array(gradient), at=number)
    return (-weights).tolist()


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


def test_clipping_and_decay():
    assert steps_taken([3.0, 4.0], optimiser="sgd", max_gradient_norm=1) == approx([0.06, 0.08])
    decayed = steps_taken([1.0], 4, optimiser="sgd", learning_rate_decay=0.8)
    assert decayed == approx([0.1 + 0.06 + 0.02 + 0.02])
