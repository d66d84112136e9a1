"""Nothing is learned from a row that is not valid, and it is counted nowhere."""

from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from pytest import approx

from probes import (
    CONTINUOUS_AGENTS,
    ONE_LEVER,
    ONE_NUMBER,
    ONLINE_AGENTS,
    agent_for,
    rollout_of,
    settings_with,
    with_extras,
)
from rlcli import UserError, rl
from rlcli.agents.adapter import AgentAdapter
from rlcli.agents.check import check_agent
from rlcli.agents.registry import find_agent
from rlcli.networks import Torso
from rlcli.rl.goal_record import GoalRecord
from rlcli.spaces.goals import GoalSteps
from test_own_agent import Idle

PQN = f"{Path(__file__).parent.parent}/examples/pqn.py:PQN"
# A column for each environment: a step, a termination, a time limit or a filler.
KINDS = np.array([list(row) for row in ["f..", ".T.", "LfT", "f.f", ".TL", ".ff"]])
REPLAY = {"warmup_steps": 2, "update_steps": 1, "batch_size": 8}
EPISODES = {"update_episodes": 2, "episode_steps": 3}
CASES = {
    "dddqn": REPLAY | {"n_step": 2, "priority_exponent": 0.5, "average_steps": 9},
    **dict.fromkeys(["dqn", "sac", "td3"], REPLAY),
    "a2c": {"standardise": True},
    "a2c monte-carlo": EPISODES | {"returns": "monte-carlo"},
    "a3c": {"standardise": True, "sum_losses": True, "network": "lstm", "lstm_size": 2},
    "pg": EPISODES,
    "ppo": {"standardise": True, "batch_size": 2},
    "ppo lstm": {"network": "lstm", "lstm_size": 2, "batch_size": 6, "target_kl": 9},
    "pqn": {"batch_size": 2},
}


def played(kinds, garbage=0, actions=ONE_NUMBER.actions, carry=(), stack=1):
    """Return a rollout whose fillers hold other things for each number of `garbage`."""
    valid, real, other = kinds != "f", np.random.default_rng(0), np.random.default_rng(garbage + 1)

    def column(*shape):
        shape = (*valid.shape, *shape)
        where = valid.reshape(*valid.shape, *[1] * (len(shape) - 2))
        return np.where(where, real.normal(size=shape), 50 * other.normal(size=shape)).astype("f")

    return rl.Rollout(
        observation=column(stack, 1),
        action=column(1) if actions.continuous else (column() > 0).astype("i4"),
        reward=column(),
        terminated=kinds == "T",
        truncated=np.isin(kinds, ["L", "f"]),
        discount=np.isin(kinds, [".", "L"]).astype("f"),
        next_observation=column(stack, 1),
        carry=jax.tree.map(lambda x: column(x.shape[1]), carry),
        valid=valid,
    )


class Normed(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        return nn.BatchNorm(use_running_average=not train)(x)


def test_every_agent_has_a_case():
    assert {*ONLINE_AGENTS} <= CASES.keys()


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_an_agent_learns_nothing_from_fillers(case):
    name = PQN if case == "pqn" else case.split()[0]
    spec = ONE_LEVER if name in CONTINUOUS_AGENTS else ONE_NUMBER
    common = {"envs": 3, "rollout_steps": 6, "reward": "normalise", "normalise_input": True}
    settings = settings_with(name, **common | CASES[case])
    torso = Torso.from_settings(settings, spec, None if case == "pqn" else Normed())
    adapter = AgentAdapter(find_agent(name), settings, torso)
    assert adapter.takes_valid

    @jax.jit
    def update(state, rollout, step):
        return adapter.agent.update(state, with_extras(adapter.agent, state.weights, rollout), step)

    def after(state, kinds, garbage, step):
        return update(state, played(kinds, garbage, spec.actions, adapter.initial_carry(3)), step)

    def learned(state):
        replay = getattr(state, "replay", ())
        return jax.tree.leaves((adapter.eval_weights(state), state.optimiser_state, replay))

    start = jax.jit(adapter.agent.init)(jax.random.key(0))
    (one, figures), (other, other_figures) = (after(start, KINDS, n, 0) for n in (0, 1))
    np.testing.assert_equal(*jax.device_get([learned(one), learned(other)]))
    np.testing.assert_equal(*jax.device_get([figures, other_figures]))
    assert figures["updates"] > 0 and all(np.isfinite(x).all() for x in learned(one))
    assert one.weights.normaliser.inputs.seen == one.weights.normaliser.returns.seen == 12
    if "warmup_steps" in CASES[case]:
        assert figures["updates"] == 10

    idle, figures = after(one, np.full_like(KINDS, "f"), 0, 12)
    assert figures["updates"] == figures["loss"] == 0
    for found, wanted in zip(learned(idle), learned(one), strict=True):
        if found is not idle.weights.normaliser.running_return:  # which an ending clears
            np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("agent", ["a2c", "a3c", "ppo"])
def test_a_mean_is_over_the_real_steps(agent):
    plain = {"hidden": [], "optimiser": "sgd", "envs": 1}
    learner = agent_for(ONE_NUMBER, agent, **plain).agent

    @jax.jit
    def after(rollout):
        state = learner.init(jax.random.key(0))
        state, figures = learner.update(state, with_extras(learner, state.weights, rollout), 0)
        return state.weights.params, figures["loss"]

    padded = rollout_of([[0], [0], [1]], [[4], [0], [2]])._replace(valid=np.c_[[True, False, True]])
    found, wanted = after(padded), after(rollout_of([[0], [1]], [[4], [2]]))
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, 1e-5), found, wanted)


@pytest.mark.parametrize("time", [1, 3, 6])
def test_a_replay_holds_what_it_would_without_the_fillers(time):
    spec, add = rl.EnvSpec(Box(-9, 9, (2, 1)), Discrete(2), frames=2), jax.jit(rl.Replay.add)
    rollout = played(np.array(list(".Tf..LfTf...Tf.Lf.Tf...T"))[:, None], stack=2)
    found = wanted = rl.Replay.empty(spec, envs=1, capacity=13)
    for start in range(0, 24, time):
        part = rl.take(rollout, slice(start, start + time))
        found = add(found, part)
        for row in np.flatnonzero(part.valid):
            wanted = add(wanted, rl.take(part, slice(row, row + 1))._replace(valid=None))
        jax.tree.map(np.testing.assert_array_equal, found, wanted)
    drawn = jax.jit(lambda replay: replay.sample_uniform(jax.random.key(0), 200))(found)
    assert set(found.reward[0, drawn].tolist()) <= set(rollout.reward[rollout.valid].tolist())


def test_hindsight_infers_nothing_from_fillers():
    class Goals:
        no_info, declares_endings = (), False

    rollout, empty = played(np.array([["f"]])), GoalRecord.empty(Goals, (1, 4))
    zero, nowhere = jnp.zeros((1, 1)), (jnp.ones((1, 1), int),) * 2
    added = empty.add(nowhere, rollout._replace(goals=GoalSteps((), zero, zero, zero + 1)))
    jax.tree.map(np.testing.assert_array_equal, added, empty)


@pytest.mark.parametrize("mode", ["scale", "normalise"])
def test_statistics_are_those_of_the_real_steps(mode):
    settings = settings_with(envs=3, reward=mode, normalise_input=True)
    weights = rl.Weights({}, rl.Normaliser.from_settings(settings, ONE_NUMBER), 0)
    rollout = played(KINDS)
    state = rl.track_observations(rl.TrainState(weights, (), None), rollout)
    normaliser = rl.track_rewards(state, rollout, gamma=0).weights.normaliser
    seen, paid = rollout.observation[rollout.valid], rollout.reward[rollout.valid]
    assert np.hstack(normaliser.inputs) == approx([12, seen.mean(), seen.var()], 1e-5)
    assert normaliser.reward_unit == approx(
        abs(paid).max() if mode == "scale" else paid.std(), 1e-5
    )


def test_an_agent_that_declares_it_is_checked_with_fillers():
    class Branches(Idle):
        def update(self, state, rollout, step):
            return state, {"steps": int(rollout.steps)}

    class Declares(Branches):
        takes_valid = True

    released, declares = agent_for(ONE_NUMBER, Branches), agent_for(ONE_NUMBER, Declares)
    check_agent(released, released.state_shapes)
    with pytest.raises(UserError, match=r"in update\(\)"):
        check_agent(declares, declares.state_shapes)
