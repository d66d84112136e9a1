"""What holds for all agents: presets, figures, programs, Atari, seeds and --init-from."""

from contextlib import closing
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest

import rlcli
from probes import (
    CONTINUOUS_AGENTS,
    ONE_LEVER,
    ONE_NUMBER,
    ONLINE_AGENTS,
    Outcome,
    Probe,
    agent_for,
    epochs_of,
    group_of,
    plan_for,
    rollout_of,
    trained,
    with_extras,
)
from rlcli import UserError
from rlcli.agents.check import check_agent
from rlcli.agents.registry import AGENTS
from rlcli.runs import checkpoints
from rlcli.runs.checkpoints import named
from rlcli.training.config import resolve
from rlcli.training.run import NewRun

NEED_MORE = {"players", "opponents", "compiled", "tiny", "tiny_compiled", "hidden", "boards"}
NEED_MORE |= {"data", "cloned"}
POLICY_AGENTS = ["a2c", "a3c", "pg", "ppo"]
PAYS_RIGHT = Probe(lambda state, action: Outcome(state + 1, float(action), state >= 2), starts=3)
TOGGLE = Path(__file__).parent / "circuits/toggle.blif"
EXAMPLES = {
    **{"any": "CartPole-v1", "gymnasium": "FrozenLake-v1", "atari": "Breakout"},
    **{"images": "Avoid", "continuous": "MountainCarContinuous-v0"},
    **{"short": "FrozenLake-v1", "long": "CartPole-v1", "small": "MountainCar-v0"},
    **{"mujoco": "Hopper-v5", "many_joints": "Ant-v5", "goals": "test_hindsight:Point"},
}
NOT_INSTALLED = {"highway-fast-v0": "CartPole-v1"}  # and its stand-in


@pytest.mark.slow
@pytest.mark.parametrize("agent", ONLINE_AGENTS)
def test_every_table_of_every_preset_makes_a_run(agent):
    """A table with an unknown key, or with values that do not go together, is refused."""
    small = {"replay_size": 5000} if "replay_size" in AGENTS[agent].settings.model_fields else {}
    examples = EXAMPLES
    if agent in CONTINUOUS_AGENTS:
        examples = EXAMPLES | {"any": "Pendulum-v1", "images": "CarRacing-v3"}
        examples |= {"short": "Reacher-v5", "long": "BipedalWalker-v3", "small": "Pendulum-v1"}
    for name, preset in AGENTS[agent].presets.items():
        for scope in preset.keys() - {"summary"}:
            if scope in NEED_MORE:
                AGENTS[agent].settings.parse(preset[scope] | {"agent": agent, "game": ""})
                continue
            flags = {
                "game": examples.get(scope, scope.split()[0]),
                "preset": name,
                "envs": 1,
                "game_args": {"design": TOGGLE} if scope == "Synthesis" else {},
            } | small
            if scope == "lstm":
                flags = {"game": "MountainCar-v0", "network": "lstm"}
            if scope in NOT_INSTALLED:
                flags = preset[scope] | flags | {"game": NOT_INSTALLED[scope]}
            assert NewRun.of(agent, flags).config.settings.preset == flags.get("preset", "default")


ADAM = {"optimiser": "adam", "gamma": 0.99}
PUBLISHED = [  # by the research programs, and by the RL Zoo
    (
        "dddqn original Pong",
        ADAM | {"learning_rate": 2.5e-4, "target_steps": 10_000, "warmup_steps": 50_000},
    ),
    (
        "dqn original Traffic",
        {"optimiser": "rmsprop", "learning_rate": 1e-4, "gamma": 0.95, "loss": "squared"},
    ),
    ("a2c original CartPole-v1", ADAM | {"learning_rate": 0.01, "hidden": (20, 20)}),
    ("a3c original FlappyBird", {"envs": 16, "max_gradient_norm": 40, "entropy_weight": 0.01}),
    ("pg original CartPole-v1", {"hidden": (10,), "biases": False, "update_episodes": 5}),
    ("dqn zoo CartPole-v1", ADAM | {"learning_rate": 2.3e-3, "hidden": (256, 256)}),
    ("ppo zoo CartPole-v1", {"envs": 8, "update_epochs": 20, "gamma": 0.98, "gae_lambda": 0.8}),
    ("sac zoo Pendulum-v1", ADAM | {"learning_rate": 1e-3, "batch_size": 256, "tau": 0.005}),
    ("td3 zoo Pendulum-v1", {"hidden": (400, 300), "gamma": 0.98, "warmup_steps": 10_000}),
]


@pytest.mark.parametrize(("run", "values"), PUBLISHED, ids=[run for run, _ in PUBLISHED])
def test_a_preset_gives_the_published_values(run, values):
    agent, preset, game = run.split()
    settings = resolve(agent, {"game": game, "preset": preset}).settings
    assert {key: getattr(settings, key) for key in values} == values


def test_the_preset_nature_is_the_dqn_of_the_paper():
    flags = {"game": "Pong", "preset": "nature"}
    settings = resolve("dqn", flags).settings.model_dump(mode="json")
    paper = {
        **{"double": False, "dueling": False, "n_step": 1, "priority_exponent": 0},
        **{"steps": 50_000_000, "envs": 1, "gamma": 0.99, "reward": "clip", "loss": "huber"},
        **{"batch_size": 32, "update_steps": 4, "replay_size": 1_000_000, "warmup_steps": 50_000},
        **{"target_steps": 10_000, "tau": 1, "average_steps": 0, "test_epsilon": 0.05},
        **{"epsilon_start": 1, "epsilon_end": 0.1, "epsilon_steps": 1_000_000},
        **{"optimiser": "rmsprop", "rmsprop_centred": True, "rmsprop_decay": 0.95},
        **{"learning_rate": 2.5e-4, "learning_rate_decay": 0, "optimiser_epsilon": 0.01 / 32**2},
    }
    assert {key: settings[key] for key in paper} == paper
    agent = NewRun.of("dqn", flags | {"replay_size": 1000}).agent
    shapes = [x.shape[::-1] for x in jax.tree.leaves(agent.state_shapes.weights.params)]
    layers = [(7 * 7 * 64, 512), (512, 6), (8 * 8 * 4, 32), (4 * 4 * 32, 64), (3 * 3 * 64, 64)]
    assert [shape for shape in shapes if len(shape) == 2] == layers


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "flags"),
    [
        ("a2c", {"preset": "original", "returns": "gae"}),
        ("a3c", {"standardise": True, "rollout_steps": 1}),
    ],
)
def test_the_actor_learns_from_a_single_standardised_advantage(agent, flags):
    short = {"game": PAYS_RIGHT.name, "steps": 320, "validation_episodes": 0}
    *_, epoch = epochs_of(NewRun.of(agent, short | flags))
    left, right = epoch.weights["network.policy.bias"]
    assert right > 0 > left


VARIANTS = {name: {"agent": name} for name in ONLINE_AGENTS} | {
    "a2c monte-carlo": {"agent": "a2c", "returns": "monte-carlo"},
    "a3c lstm": {"agent": "a3c", "network": "lstm"},
    "dddqn prioritised": {"priority_exponent": 0.5, "average_steps": 9, "optimiser": "rmsprop"},
}
ROLLOUT = rollout_of(np.zeros((8, 4)), np.zeros((8, 4)))


def variant_of(variant, **changes):
    spec = ONE_LEVER if variant in CONTINUOUS_AGENTS else ONE_NUMBER
    return agent_for(spec, **VARIANTS[variant] | changes)


def with_carry(agent):
    carry = jax.tree.map(lambda x: np.stack([x] * 8), agent.initial_carry(4))
    rollout = ROLLOUT._replace(carry=carry, action=agent.spec.actions.zeros(8, 4))
    return jax.eval_shape(partial(with_extras, agent.agent), agent.state_shapes.weights, rollout)


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_agent_reports_the_figures_that_apply_to_it(variant):
    agent = variant_of(variant)
    given = agent.hyperparameters, agent.state_shapes, with_carry(agent), 0
    own = {"policy_loss", "value_loss", "entropy", "explained_variance"}
    own = {"td_error"} if "dqn" in variant else own
    own -= {"entropy", "explained_variance"} if variant in CONTINUOUS_AGENTS else set()
    own |= {"entropy", "temperature", "temperature_loss"} if variant == "sac" else set()
    own |= {"approx_kl", "clip_fraction"} if variant == "ppo" else set()
    _, figures = jax.eval_shape(agent.update, *given)
    assert figures.keys() - {"updates"} == own | {"loss", "gradient_norm", "learning_rate"}


ONLY_SCALE = {
    **{"learning_rate": 0.123, "learning_rate_decay": 0, "learning_rate_spread": 3, "gamma": 1},
    **{"optimiser_epsilon": 0.1, "rmsprop_decay": 0.5, "steps": 77_777, "seed": 5, "tau": 0.3},
    **{"gae_lambda": 1, "clip_range": 0.3, "clip_decay": 1, "value_weight": 0},
    **{"entropy_weight": 0.1, "importance_exponent": 1},
    **{"epsilon_start": 0.7, "epsilon_end": 0, "epsilon_steps": 55},
    **{"initial_temperature": 0.3, "target_entropy": -2, "action_noise": 0.3, "target_noise": 0},
}


@pytest.mark.slow
@pytest.mark.parametrize("variant", VARIANTS)
def test_numbers_that_only_scale_leave_every_program_as_it_is(variant):
    def programs(**changes):
        agent = variant_of(variant, reward="normalise", **changes)
        state, rollout, key = agent.state_shapes, with_carry(agent), jax.random.key(0)
        calls = {
            agent.init: (key, None),
            agent.explore: (state.weights, ROLLOUT.observation[0], agent.initial_carry(4), key, 0),
            agent.update: (state, rollout, 0),
        }
        return [jax.jit(f).lower(agent.hyperparameters, *calls[f]).as_text() for f in calls]

    fields = AGENTS[variant.split()[0]].settings.model_fields
    usual, other = programs(), programs(**{k: v for k, v in ONLY_SCALE.items() if k in fields})
    assert [a == b for a, b in zip(usual, other, strict=True)] == [True] * 3


@pytest.mark.slow
@pytest.mark.parametrize("variant", VARIANTS)
def test_our_agents_pass_the_check_of_a_users(variant):
    agent = variant_of(variant)
    check_agent(agent, agent.state_shapes)


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["dqn", *POLICY_AGENTS])
def test_every_agent_learns_on_atari(agent):
    own = {
        "dqn": {"warmup_steps": 16, "replay_size": 200},
        "a3c": {"network": "lstm"},
        "pg": {"episode_steps": 10},
    }
    small = {"steps": 64, "envs": 2, "rollout_steps": 8, "validation_episodes": 0, "hidden": [8]}
    flags = {"game": "Pong", "game_args": {"frame_size": 16}} | small | own.get(agent, {})
    *_, epoch = epochs_of(NewRun.of(agent, flags))
    assert np.isfinite(epoch.row["loss"])
    assert epoch.weights["network.q.output.bias" if agent == "dqn" else "network.policy.bias"].any()


@pytest.mark.slow
@pytest.mark.parametrize("agent", POLICY_AGENTS)
def test_a_seed_repeats_a_run_and_validation_does_not_disturb_it(agent):
    def weights(**changes):
        short = {"steps": 320, "epoch_steps": 96, "normalise_input": True}
        return named(trained(PAYS_RIGHT, agent=agent, **short | changes).weights)

    np.testing.assert_equal(weights(validation_episodes=3), weights())


@pytest.mark.slow
def test_neighbouring_seeds_share_no_start():
    def starts(seed):
        plan = NewRun.of("a2c", {"game": "CartPole-v1", "seed": seed, "compiled": False})
        with closing(group_of(plan).engine()) as engine:
            return set(engine._collect().rollout.observation[0].ravel().tolist())

    assert starts(0).isdisjoint(starts(1))


@pytest.mark.slow
def test_a_policy_agent_that_diverges_says_so():
    plan = plan_for(PAYS_RIGHT, agent="a2c", optimiser="sgd", learning_rate=1e30)
    with pytest.raises(UserError, match=r"diverged by step \d+: the (loss|network's output)"):
        epochs_of(plan)


@pytest.fixture(scope="module")
def cart(tmp_path_factory):
    out = tmp_path_factory.mktemp("cart")
    return rlcli.train("a2c", "CartPole-v1", out=out, steps=1280, validation_episodes=1)


@pytest.mark.slow
def test_the_normaliser_is_saved_and_frozen_in_evaluation(cart):
    policy = rlcli.load(cart)
    state = np.array([0.1, 0, 0.05, 0])
    assert policy.weights.normaliser.inputs.seen == 1280
    before = policy.value(state)
    for scale in range(100, 110):
        policy.act(scale * state)
    assert policy.value(state) == before


@pytest.mark.slow
def test_init_from_starts_at_the_weights_even_of_a_kindred_agent(cart, tmp_path):
    still = {"steps": 1, "learning_rate": 1e-12, "validation_episodes": 0, "seed": 1}
    again = rlcli.train("ppo", "CartPole-v1", out=tmp_path, init_from=cart, **still)
    zoo = NewRun.of("ppo", {"game": "CartPole-v1", "preset": "zoo", "init_from": cart})
    assert zoo.config.settings.normalise_input
    first, second = (checkpoints.load(run / "checkpoints/best").arrays for run in (cart, again))
    for name in filter(lambda name: name.startswith("network"), first):
        np.testing.assert_allclose(second[name], first[name], atol=1e-8)
    assert second["normaliser.inputs.seen"] > first["normaliser.inputs.seen"]


@pytest.mark.slow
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
        NewRun.of(agent, {"game": "CartPole-v1", "init_from": cart} | flags)
