"""Tiny games whose true values are known. A rule maps (state, action) to what follows."""

from itertools import count
from pathlib import Path
from threading import Event
from typing import NamedTuple

import gymnasium
import jax
import numpy as np

from rlcli import rl
from rlcli.agents.adapter import AgentAdapter
from rlcli.agents.ppo.agent import PPO, Extras
from rlcli.agents.registry import AGENTS, find_agent
from rlcli.evaluation.actor import EvalMode
from rlcli.evaluation.policy import Policy
from rlcli.games.adapters.gym import GymGame
from rlcli.games.batch import LOST_LIFE
from rlcli.networks import Torso
from rlcli.runs.checkpoints import fitted
from rlcli.runs.parts import Parts
from rlcli.training.callbacks import Callbacks
from rlcli.training.config import RunConfig
from rlcli.training.events import Epoch
from rlcli.training.run import NewRun, groups_of

STATES = 4
TWO_ACTIONS = gymnasium.spaces.Discrete(2)
ONE_NUMBER = rl.EnvSpec(gymnasium.spaces.Box(-1, 1, (1,)), TWO_ACTIONS)
ONE_LEVER = rl.EnvSpec(gymnasium.spaces.Box(-1, 1, (1,)), gymnasium.spaces.Box(-1, 1, (1,)))
CONTINUOUS_AGENTS = ["sac", "td3"]
ONLINE_AGENTS = [name for name, kind in AGENTS.items() if not kind.is_offline]
DISCRETE_AGENTS = [name for name in ONLINE_AGENTS if name not in CONTINUOUS_AGENTS]
VERSIONS = count()


def register(make, **options):
    """Return a new id for what `make` returns."""
    name = f"Probe{next(VERSIONS)}-v0"
    gymnasium.register(name, lambda **args: make(**args), **options)
    return name


class Outcome(NamedTuple):
    state: int
    reward: float
    terminated: bool = False
    truncated: bool = False
    lost_life: bool = False


def observe(state):
    return np.eye(STATES, dtype=np.float32)[state]


class ProbeEnv(gymnasium.Env):
    """States from STATES on look like the last one."""

    observation_space = gymnasium.spaces.Box(0, 1, (STATES,), np.float32)

    def __init__(self, rule, starts=1, actions=TWO_ACTIONS):
        self.rule, self.starts, self.action_space = rule, starts, actions

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.last = Outcome(int(self.np_random.integers(self.starts)), 0)
        return observe(self.last.state), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.last = last = self.rule(self.last.state, action)
        seen = observe(min(last.state, STATES - 1))
        info = {LOST_LIFE: True} if last.lost_life else {}
        return seen, last.reward, last.terminated, last.truncated, info


class Probe(GymGame):
    def __init__(self, rule, starts=1, actions=TWO_ACTIONS):
        self.starts, name = starts, register(lambda: ProbeEnv(rule, starts, actions))
        super().__init__(name, gymnasium.spec(name), {})
        self.describe()


COMMON = {
    **{"game": "Probe", "steps": 4000, "envs": 4, "epoch_steps": 1e6, "validation_episodes": 0},
    **{"gamma": 0.5, "learning_rate": 1e-2, "learning_rate_decay": 1, "hidden": [16]},
}
VALUE_AGENT = {"warmup_steps": 100, "target_steps": 100, "replay_size": 500, "epsilon_end": 0.5}
OWN = {
    "dddqn": VALUE_AGENT,
    "dqn": VALUE_AGENT | {"double": False, "dueling": False},
    **{name: {"warmup_steps": 300, "tau": 0.05} for name in CONTINUOUS_AGENTS},
    "a2c": {"activation": "tanh"},
    "pg": {"episode_steps": 8, "update_episodes": 8},
    "ppo": {"update_epochs": 2, "batch_size": 16},
}


def settings_with(agent="dddqn", **changes):
    kind = find_agent(agent)
    return kind.settings.parse({"agent": kind.name} | COMMON | OWN.get(agent, {}) | changes)


def agent_for(spec, agent="dddqn", **changes):
    """Return an agent, by name or class, in its adapter."""
    settings = settings_with(agent, **changes)
    return AgentAdapter(find_agent(agent), settings, Torso.from_settings(settings, spec))


def rollout_of(action, reward, terminated=True):
    """Return a rollout of `ONE_NUMBER` from rows of [time, env]. Only biases count: it sees 0."""
    action, reward = np.array(action, np.int32), np.array(reward, np.float32)
    seen = np.zeros((*action.shape, 1, 1), np.float32)
    terminated = np.broadcast_to(np.array(terminated, bool), action.shape)
    truncated, discount = np.zeros_like(terminated), (~terminated).astype(np.float32)
    return rl.Rollout(seen, action, reward, terminated, truncated, discount, seen)


def with_extras(agent, weights, rollout):
    """Return the rollout with what PPO would have kept, had it chosen these actions itself."""
    if not isinstance(agent, PPO):
        return rollout
    first = rl.take(rollout.carry, 0)
    policy, value, carry = rl.forward(
        agent.network, weights, rollout.observation, carry=first, done=rollout.done
    )
    return rollout._replace(extras=Extras(policy.log_prob(rollout.action), value, carry))


def plan_for(game, out=None, **changes):
    agent = agent_for(game.spec, **changes)
    config = RunConfig(agent.settings, agent.kind, game, game, None, None, (), Parts())
    return NewRun(config, agent, out)


def group_of(plan):
    return groups_of(plan.config, plan.agent, Path(), plan.seed_count)[0]


def epochs_of(plan):
    group = group_of(plan)
    callbacks = {seed: Callbacks((), (), plan.out, seed) for seed in group.folders}
    events = (event for by_seed in group.train(callbacks, Event()) for event in by_seed.values())
    return [event for event in events if isinstance(event, Epoch)]


def trained(game, **changes):
    """Return the greedy policy at the end of a run that touches no file."""
    plan = plan_for(game, **changes)
    *_, epoch = epochs_of(plan)
    like = jax.eval_shape(plan.agent.eval_weights, plan.agent.state_shapes)
    weights = fitted(epoch.weights, like, problem="", remedy="")
    return Policy(plan.agent, weights, EvalMode(), lambda: game)
