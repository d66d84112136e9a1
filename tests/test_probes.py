"""The whole loop, on games whose true values are known. Gamma is 0.5."""

from threading import Event

import jax
import numpy as np
import pytest

from probes import Outcome, Probe, observe, plan_for
from rlcli.training.loop import loop
from rlcli.training.policy import Policy


def learned_values(probe, states, **changes):
    plan = plan_for(probe, **changes)
    *_, epoch = loop(plan, Event())
    shape = jax.tree.structure(
        plan.agent.policy(jax.eval_shape(plan.agent.init, jax.random.key(0)))
    )
    policy = Policy(probe, plan.agent, shape.unflatten(epoch.weights.values()), epsilon=0)
    return np.array([policy.decide(observe(state)).scores for state in range(states)])


def delayed(state, action):
    return Outcome(state + 1, float(state == 2), terminated=state == 2)


def by_state_and_action(state, action):
    return Outcome(3, [[5, -3], [0, 0.5]][state][action], terminated=True)


def timed_out(state, action):
    """The game is cut off on reaching state 1, which pays 1 for ever. State 0 pays nothing."""
    return Outcome(1, float(state == 1), truncated=True)


def loses_a_life(state, action):
    return Outcome(state + 1, 1, terminated=state == 1, cut=state == 0)


def choice_ahead(state, action):
    return Outcome(state + 1, float(state == 1 and action == 1), terminated=state == 1)


CASES = {
    "constant reward": (Probe(lambda *_: Outcome(0, 1, True)), {}, [[1, 1]]),
    "state and action": (Probe(by_state_and_action, 2), {}, [[5, -3], [0, 0.5]]),
    "clipped": (Probe(by_state_and_action, 2), {"reward": "clip"}, [[1, -1], [0, 0.5]]),
    "scaling undone": (Probe(by_state_and_action, 2), {"reward": "scale"}, [[5, -3], [0, 0.5]]),
    "delayed": (Probe(delayed), {}, [[0.25] * 2, [0.5] * 2, [1] * 2]),
    "delayed, with every option": (
        Probe(delayed),
        {"n_step": 2, "priority_exponent": 0.6, "tau": 0.1, "target_steps": 4}
        | {"average_steps": 100, "centre_input": True},
        [[0.25] * 2, [0.5] * 2, [1] * 2],
    ),
    "a time-out is no ending": (Probe(timed_out, 2), {"n_step": 3}, [[1, 1], [2, 2]]),
    "a lost life is one": (Probe(loses_a_life), {"n_step": 3}, [[1, 1], [1, 1]]),
    "the best next action counts": (Probe(choice_ahead), {}, [[0.5, 0.5], [0, 1]]),
    "plain DQN": (Probe(choice_ahead), {"double": False, "dueling": False}, [[0.5, 0.5], [0, 1]]),
}


@pytest.mark.parametrize(("probe", "changes", "values"), CASES.values(), ids=CASES)
def test_the_agent_finds_the_true_values(probe, changes, values):
    np.testing.assert_allclose(learned_values(probe, len(values), **changes), values, atol=0.03)
