"""An agent's help lists no setting that it ignores."""

import re

import jax
import jax.numpy as jnp
import pytest

from in_process import cli
from probes import ONLINE_AGENTS
from recorded import CHOICE, FORCE, MIXED, VECTOR
from rlcli import rl
from rlcli.agents.adapter import AgentAdapter
from rlcli.agents.registry import AGENTS
from rlcli.networks import Torso
from rlcli.settings import layers

# The run reads these, whatever the agent: groups, and single settings.
OF_THE_RUN = {"Run", "Validation", "Data", "Several players", "images", "hindsight"}
OTHER_VALUES = {
    **{"activation": "elu", "initialiser": "xavier", "convolutions": "2x3x3/1", "reward": "clip"},
    **{"optimiser": "sgd", "loss": "squared", "network": "lstm", "returns": "monte-carlo"},
    **{"hidden": "3", "critic_hidden": "3", "branch": "3", "target_kl": 0.1, "value_bins": 5},
    **{"quantiles": 5, "learning_rate_spread": 2},
}
# A setting that only counts with another belongs to --help-all.
NEEDS = {
    **dict.fromkeys(["n_step_start", "gamma_start"], ("anneal_steps", 9)),
    **dict.fromkeys(["update_episodes", "episode_steps"], ("returns", "monte-carlo")),
    **{"lstm_size": ("network", "lstm"), "shared_streams": ("dueling", True)},
    **{"importance_exponent": ("priority_exponent", 0.5), "value_limit": ("value_bins", 5)},
    "value_symlog": ("value_bins", 5),
    **{"dropped_quantiles": ("quantiles", 5), "input_floor": ("normalise_input", True)},
    **{
        f"rmsprop_{name}": ("optimiser", "rmsprop")
        for name in ("decay", "start", "epsilon_inside", "centred")
    },
}


def listed(agent, flag):
    names = re.findall(r"(?m)^  --([\w-]+)", cli("train", agent, flag))
    return {name.replace("-", "_") for name in names}


def program(settings, spec):
    """Return all that an agent computes, with the values of its settings written in."""
    adapter = AgentAdapter(AGENTS[settings.agent], settings, Torso.from_settings(settings, spec))
    agent, shape = adapter.agent, (settings.rollout_steps, settings.envs)

    def run(key, step, seen, action, reward, done):
        state, carry = agent.init(key), adapter.initial_carry(settings.envs)
        keys, epsilon = jax.random.split(key, shape[1]), getattr(agent, "epsilon", lambda _: 0)
        now = state.weights, rl.take(seen, 0), carry, keys
        decision = agent.act(*now, epsilon=epsilon(step), sample=True)
        kept = jax.tree.map(lambda x: jnp.broadcast_to(x, (shape[0], *x.shape)), decision)
        steps = seen, action, reward, done, done, reward, seen, kept.carry
        return decision, agent.update(state, rl.Rollout(*steps, extras=kept.extras), step)

    steps = spec.actions.zeros(*shape), jnp.zeros(shape), jnp.zeros(shape, bool)
    return jax.jit(run).lower(jax.random.key(0), 0, spec.zero_observation(*shape), *steps).as_text()


def other_value(name, value):
    if name in OTHER_VALUES:
        return OTHER_VALUES[name]
    if isinstance(value, bool):
        return not value
    return (value // 2 or value + 1) if isinstance(value, int) else value / 2 or 0.5


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["--help", "--help-all"])
@pytest.mark.parametrize("agent", ONLINE_AGENTS)
def test_every_setting_in_the_help_changes_the_agent(agent, flag):
    kind, whole = AGENTS[agent], flag == "--help-all"
    names = listed(agent, flag) - (listed(agent, "--help") if whole else set())
    continuous = rl.BoxActions in kind.load().action_spaces
    spec = rl.EnvSpec(MIXED if whole else VECTOR, FORCE if continuous else CHOICE)
    preset = layers.preset(kind.presets, "default", ["gymnasium"])
    usual = kind.settings.parse(preset | {"agent": agent, "game": "", "hidden": [4], "envs": 2})
    programs, ignored = {}, []
    for name, *_, group, _ in kind.settings.settings():
        if name in names and OF_THE_RUN.isdisjoint([name, group]):
            base = usual.changed(**dict([NEEDS[name]])) if whole and name in NEEDS else usual
            changed = base.changed(**{name: other_value(name, getattr(base, name))})
            if repr(base) not in programs:
                programs[repr(base)] = program(base, spec)
            if program(changed, spec) == programs[repr(base)]:
                ignored.append(name)
    assert ignored == [] and programs
    assert ("action_masks" in listed(agent, "--help-all")) == getattr(
        kind.load(), "takes_masks", False
    )
