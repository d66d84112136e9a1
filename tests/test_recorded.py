"""The agents learn what release 3fa230c learned, from the same key and the same rollouts."""

from pathlib import Path

import jax
import numpy as np
import pytest

from probes import with_extras
from recorded import CASES, COMMON, ENVS, TIME, rollouts
from rlcli import rl
from rlcli.agents.adapter import AgentAdapter
from rlcli.agents.registry import find_agent
from rlcli.networks import Torso
from rlcli.runs.checkpoints import named
from rlcli.runs.migrations import policy_arrays
from rlcli.training.metrics import Metrics

STORED = Path(__file__).parent / "stored/format-1-updates.npz"
NOT_IN_FORMAT_1 = ("dropout_seed", "normaliser.returns.", "normaliser.running_return")
CLOSE = {"rtol": 1e-4, "atol": 1e-5}


def as_rollout(steps, carry):
    ending = steps.pop("ending")
    return rl.Rollout(
        **steps,
        terminated=ending == "terminated",
        truncated=ending == "truncated",
        discount=np.isin(ending, ["", "truncated"]).astype("f"),
        carry=jax.tree.map(lambda x: np.full((TIME, *x.shape), 0.1, "f"), carry),
    )


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_an_agent_makes_the_recorded_updates(case):
    name, *spaces, own = CASES[case]
    kind = find_agent(name)
    settings = kind.settings.parse({"agent": name} | COMMON | own)
    agent = AgentAdapter(kind, settings, Torso.from_settings(settings, rl.EnvSpec(*spaces)))
    with np.load(STORED) as file:
        stored = {key.partition(":")[2]: file[key] for key in file if key.startswith(f"{case}:")}

    state = jax.jit(agent.init)(agent.hyperparameters, jax.random.key(1), None)
    update, learned = jax.jit(agent.update), []
    for number, steps in enumerate(rollouts(*spaces)):
        rollout, step = as_rollout(steps, agent.initial_carry(ENVS)), number * TIME * ENVS
        rollout = with_extras(agent.agent, state.weights, rollout)
        state, figures = update(agent.hyperparameters, state, rollout, step)
        learned.append([figures.get("updates", 1), Metrics.of(figures).loss()])
    np.testing.assert_allclose(learned, stored.pop("updates and losses"), **CLOSE)

    weights, count = agent.eval_weights(state), TIME * ENVS
    seen = jax.tree.map(lambda x: x.reshape(count, *x.shape[2:]), rollout.observation)
    keys, carry = jax.random.split(jax.random.key(2), count), agent.initial_carry(count)
    act = jax.jit(agent.agent.act, static_argnames=["epsilon", "sample"])
    decision = act(weights, seen, carry, keys, epsilon=0.3, sample=True)
    np.testing.assert_allclose(decision.action, stored.pop("action"), **CLOSE)
    np.testing.assert_allclose(decision.value, stored.pop("value"), **CLOSE)

    found, wanted = named(weights), policy_arrays(stored, step=0, envs=ENVS)
    assert found.keys() == wanted.keys()
    for key in wanted:
        if key == "normaliser.reward_scale":  # which was the unit itself
            np.testing.assert_allclose(weights.normaliser.reward_unit, wanted[key] or 1, **CLOSE)
        elif not key.startswith(NOT_IN_FORMAT_1):
            np.testing.assert_allclose(found[key], wanted[key], err_msg=key, **CLOSE)
