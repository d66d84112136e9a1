"""The whole loop, on games whose true values are known. Gamma is 0.5."""

from statistics import fmean

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from pytest import approx

from probes import DISCRETE_AGENTS, Outcome, Probe, observe, trained

pytestmark = pytest.mark.slow


def delayed(state, action):
    return Outcome(state + 1, float(state == 2), terminated=state == 2)


def by_state_and_action(state, action):
    return Outcome(3, [[5, -3], [0, 0.5]][state][action], terminated=True)


def timed_out(state, action):
    """The game is cut off on reaching state 1, which pays 1 for ever. State 0 pays nothing."""
    return Outcome(1, float(state == 1), truncated=True)


def loses_a_life(state, action):
    return Outcome(state + 1, 1, terminated=state == 1, lost_life=state == 0)


def choice_ahead(state, action):
    return Outcome(state + 1, float(state == 1 and action == 1), terminated=state == 1)


PROBES = {
    "by observation": (Probe(lambda state, _: Outcome(3, 2 * state - 1, True), 2), [-1, 1]),
    "by action": (Probe(lambda state, action: Outcome(3, action != state, True), 2), [1, 1]),
    "delayed": (Probe(delayed), [0.25, 0.5, 1]),
    "time limit": (Probe(timed_out, 2), [1, 2]),
}
LEARNERS = {name: {"agent": name} for name in DISCRETE_AGENTS} | {
    "a3c lstm": {"agent": "a3c", "network": "lstm", "lstm_size": 8, "shared": True},
    "a2c monte-carlo": {"agent": "a2c", "returns": "monte-carlo", "episode_steps": 8},
}


@pytest.mark.parametrize("name", PROBES)
@pytest.mark.parametrize("learner", LEARNERS)
def test_each_agent_finds_the_true_values(learner, name):
    probe, values = PROBES[name]
    if name == "time limit" and learner in ("pg", "a2c monte-carlo"):
        values = [0, 1]  # their returns never bootstrap
    if name == "time limit" and learner == "a3c lstm":
        # It bootstraps from a step later than any that it plays, so its memory must have settled.
        probe, values = Probe(pays_for_ever), [2] * 12
    policy, found, actions = trained(probe, **LEARNERS[learner]), [], []
    for state in range(len(values)):
        if probe.starts > 1:
            policy.reset()
        found.append(policy.value(observe(min(state, 3))))
        actions.append(policy.act(observe(min(state, 3))))
    assert found == approx(values, abs=0.1 if learner == "a3c lstm" else 0.05)
    assert name != "by action" or actions == [1, 0]


def pays_for_ever(state, action):
    """It looks the same from its third step on, and is cut off at the twelfth."""
    return Outcome(state + 1, 1, truncated=state == 11)


ACTION_VALUES = {
    "state and action": (Probe(by_state_and_action, 2), {}, [[5, -3], [0, 0.5]]),
    "clipped": (Probe(by_state_and_action, 2), {"reward": "clip"}, [[1, -1], [0, 0.5]]),
    "scaling undone": (Probe(by_state_and_action, 2), {"reward": "scale"}, [[5, -3], [0, 0.5]]),
    "delayed, with every option": (
        Probe(delayed),
        {"n_step": 2, "priority_exponent": 0.6, "tau": 0.1, "target_steps": 4}
        | {"average_steps": 100, "normalise_input": True},
        [[0.25] * 2, [0.5] * 2, [1] * 2],
    ),
    "a time-out is no ending": (Probe(timed_out, 2), {"n_step": 3}, [[1, 1], [2, 2]]),
    "a lost life is one": (Probe(loses_a_life), {"n_step": 3}, [[1, 1], [1, 1]]),
    "the best next action counts": (Probe(choice_ahead), {}, [[0.5, 0.5], [0, 1]]),
    "as histograms": (
        Probe(choice_ahead),
        {"value_bins": 21, "value_limit": 4, "value_symlog": True},
        [[0.5, 0.5], [0, 1]],
    ),
    "plain DQN": (Probe(choice_ahead), {"agent": "dqn"}, [[0.5, 0.5], [0, 1]]),
}


@pytest.mark.parametrize(("probe", "changes", "values"), ACTION_VALUES.values(), ids=ACTION_VALUES)
def test_a_value_agent_finds_the_value_of_each_action(probe, changes, values):
    policy = trained(probe, **changes)
    found = [policy.decide(observe(state)).scores for state in range(len(values))]
    np.testing.assert_allclose(found, values, atol=0.03)


def test_normalised_rewards_are_undone_in_the_value():
    probe = Probe(lambda state, _: Outcome(3, 100 + 400 * state, True), 2)
    policy = trained(probe, agent="ppo", reward="normalise", normalise_input=True)
    assert [policy.value(observe(state)) for state in (0, 1)] == approx([100, 500], abs=10)


@pytest.mark.parametrize("agent", ["ppo", "a2c"])
def test_continuous_actions_are_learned_in_the_games_own_units(agent):
    def nearness(state, action):
        return Outcome(3, -(((action[0] - [12, 17][state]) / 5) ** 2), terminated=True)

    policy = trained(
        Probe(nearness, 2, Box(10, 20, (1,))), agent=agent, steps=12_000, initial_std=0.3
    )
    assert [policy.act(observe(state))[0] for state in (0, 1)] == approx([12, 17], abs=0.7)


def test_discrete_actions_may_start_anywhere():
    probe = Probe(lambda _, action: Outcome(3, action == -2, True), 1, Discrete(2, start=-3))
    assert trained(probe, agent="a2c").act(observe(0)) == -2


def recall(state, action):
    """The first state, 0 or 1, is the action that pays after three states that look alike."""
    if state < 8:
        return Outcome(state + (4 if state < 2 else 2), 0)
    return Outcome(state, float(action == state % 2), terminated=True)


@pytest.mark.parametrize(
    ("agent", "network", "low", "high"),
    [*((name, "lstm", 1, 1) for name in ("a3c", "a2c", "ppo")), ("a3c", "feed-forward", 0.3, 0.7)],
)
def test_only_the_lstm_remembers(agent, network, low, high):
    """Episodes of 4 steps straddle rollouts of 7, so the memory must be carried across."""
    changes = {"network": network, "lstm_size": 16, "shared": True, "rollout_steps": 7}
    policy = trained(Probe(recall, 2), agent=agent, gamma=0.9, steps=12_000, **changes)
    env, scores = policy.make_env(), []
    for seed in range(100):
        (observation, _), terminated = env.reset(seed=seed), False
        policy.reset()
        while not terminated:
            observation, reward, terminated, *_ = env.step(policy.act(observation))
        scores.append(reward)
    assert low <= fmean(scores) <= high
