"""What holds for all six agents: presets, Atari, seeds, normalisers and --init-from."""

from pathlib import Path

import jax
import numpy as np
import pytest
from rlcli.settings.agents import AGENTS, presets_of

import rlcli
from probes import Outcome, Probe, epochs_of, plan_for, trained
from rlcli import UserError
from rlcli.evaluation.evaluator import play
from rlcli.runs import checkpoints
from rlcli.runs.weights import named
from rlcli.training.collector import HostCollector
from rlcli.training.plan import make_plan

POLICY_AGENTS = ["a2c", "a3c", "pg", "ppo"]
PAYS_RIGHT = Probe(lambda state, action: Outcome(state + 1, float(action), state >= 2), starts=3)
TOGGLE = Path(__file__).parent / "circuits/toggle.blif"
EXAMPLES = {
    **{"any": "CartPole-v1", "gymnasium": "FrozenLake-v1", "atari": "Breakout"},
    **{"images": "Avoid", "continuous": "MountainCarContinuous-v0"},
}


@pytest.mark.parametrize("agent", AGENTS)
def test_every_table_of_every_preset_is_valid(agent):
    small = {"replay_size": 5000} if "dqn" in agent else {}
    for name, preset in presets_of(agent).items():
        for scope in preset.keys() - {"summary"}:
            flags = {
                "game": EXAMPLES.get(scope, scope.split()[0]),
                "preset": name,
                "envs": 1,
                "game_args": {"design": TOGGLE} if scope == "Synthesis" else {},
            } | small
            settings = make_plan(agent, flags).settings.model_dump(mode="json")
            narrower = preset.get(f"{scope} images", {})
            given = preset[scope].keys() - flags.keys() - narrower.keys() - {"game_args"}
            assert scope in EXAMPLES or all(settings[key] == preset[scope][key] for key in given)


@pytest.mark.parametrize("agent", ["dqn", *POLICY_AGENTS])
def test_every_agent_learns_on_atari(agent):
    own = {
        "dqn": {"warmup_steps": 16, "replay_size": 200},
        "a3c": {"network": "lstm"},
        "pg": {"episode_steps": 10},
    }
    small = {"steps": 64, "envs": 2, "rollout_steps": 8, "validation_episodes": 0, "hidden": [8]}
    flags = {"game": "Pong", "game_args": {"frame_size": 16}} | small | own.get(agent, {})
    *_, epoch = epochs_of(make_plan(agent, flags))
    assert np.isfinite(epoch.loss)
    assert epoch.weights["network.q.output.bias" if agent == "dqn" else "network.policy.bias"].any()


@pytest.mark.parametrize("agent", POLICY_AGENTS)
def test_a_seed_repeats_a_run_and_validation_does_not_disturb_it(agent):
    def weights(**changes):
        short = {"steps": 320, "epoch_steps": 96, "normalise_input": True}
        return named(trained(PAYS_RIGHT, agent=agent, **short | changes).weights)

    np.testing.assert_equal(weights(validation_episodes=3), weights())


def test_neighbouring_seeds_share_no_start():
    def starts(seed):
        plan = make_plan("a2c", {"game": "CartPole-v1", "seed": seed, "envs": 4})
        collector = HostCollector(plan.settings, plan.game, plan.agent)
        weights = plan.agent.actor(plan.agent.init(jax.random.key(0)))
        return set(collector.collect(weights).rollout.observation[0].ravel().tolist())

    assert starts(0).isdisjoint(starts(1))


def test_a_policy_agent_that_diverges_says_so():
    plan = plan_for(PAYS_RIGHT, agent="a2c", optimiser="sgd", learning_rate=1e30)
    with pytest.raises(UserError, match=r"diverged by step \d+: the (loss|network's output)"):
        epochs_of(plan)


@pytest.fixture(scope="module")
def cart(tmp_path_factory):
    out = tmp_path_factory.mktemp("cart")
    return rlcli.train("a2c", "CartPole-v1", out=out, steps=1280, validation_episodes=1)


def test_the_normaliser_is_saved_and_frozen_in_evaluation(cart):
    policy = rlcli.load(cart)
    env, state = policy.make_env(), np.array([0.1, 0, 0.05, 0])
    assert policy.weights.scales.inputs.seen == 1280
    before = policy.value(state)
    assert len(list(play(policy, env, 0, 500))) > 5
    policy.act(100 * state)
    assert policy.value(state) == before


def test_init_from_starts_at_the_weights_even_of_a_kindred_agent(cart, tmp_path):
    still = {"steps": 1, "learning_rate": 1e-12, "validation_episodes": 0, "seed": 1}
    again = rlcli.train("ppo", "CartPole-v1", out=tmp_path, init_from=cart, **still)
    zoo = make_plan("ppo", {"game": "CartPole-v1", "preset": "zoo", "init_from": cart})
    assert zoo.settings.normalise_input
    first, second = (checkpoints.load(run / "checkpoints/best").arrays for run in (cart, again))
    for name in filter(lambda name: name.startswith("network"), first):
        np.testing.assert_allclose(second[name], first[name], atol=1e-8)
    assert second["scales.inputs.seen"] > first["scales.inputs.seen"]


@pytest.mark.parametrize(
    ("agent", "flags", "message"),
    [
        ("a2c", {"hidden": "64,8"}, r"actor.hidden_1.kernel has shape \(64, 64\).*\(8, 64\) here"),
        ("a2c", {"game": "Acrobot-v1"}, r"actor.hidden_0.kernel has shape \(64, 4\)"),
        ("dqn", {}, "q.hidden_0.kernel is missing there"),
    ],
)
def test_init_from_names_the_layer_that_does_not_fit(cart, agent, flags, message):
    with pytest.raises(UserError, match=message):
        make_plan(agent, {"game": "CartPole-v1", "init_from": cart} | flags)
