"""Stand-ins with the interface of gymnax, which cannot be installed beside our Gymnasium."""

from types import SimpleNamespace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

FAR = 100_001  # too large for a byte, and for a 16-bit float


@struct.dataclass
class Params:
    pay: float = 1.0
    cliff: int = 99
    max_steps_in_episode: int = 5


class State(NamedTuple):
    time: int


class OldWalk:
    """Pays at each step, up to the cliff. As before gymnax 1, `done` includes the time limit."""

    def __init__(self, actions=2):
        self.actions = actions

    @property
    def default_params(self):
        return Params()

    def reset(self, key, params):
        return self.get_obs(State(0)), State(0)

    def step(self, key, state, action, params):
        observation, state, reward, done, info = self.step_env(key, state, action, params)
        return *self.restarted(done, (observation, state), key, params), reward, done, info

    def step_env(self, key, state, action, params):
        state = State(state.time + 1)
        done = (state.time >= params.cliff) | (state.time >= params.max_steps_in_episode)
        return self.get_obs(state), state, params.pay, done, {}

    def restarted(self, done, now, key, params):
        return jax.tree.map(lambda a, b: jnp.where(done, a, b), self.reset(key, params), now)

    def get_obs(self, state):
        return {"place": jnp.array([FAR * state.time]), "odd": jnp.array([state.time % 2 == 1])}

    def action_space(self, params):
        return SimpleNamespace(n=self.actions, shape=(), dtype=jnp.int32)

    def observation_space(self, params):
        """Like some of gymnax's own, it declares other types than it gives."""
        place = SimpleNamespace(low=0, high=jnp.inf, shape=(1,), dtype=jnp.uint8)
        odd = SimpleNamespace(low=0, high=1, shape=(1,), dtype=jnp.float32)
        return SimpleNamespace(spaces={"place": place, "odd": odd})


class Walk(OldWalk):
    """The same, with the `step` of gymnax 1."""

    def step(self, key, state, action, params):
        final, state, reward, done, _ = self.step_env(key, state, action, params)
        ends = state.time >= params.cliff, state.time >= params.max_steps_in_episode
        info = {"final_observation": final}
        return *self.restarted(done, (final, state), key, params), reward, *ends, info


class Doubled:
    """A wrapper. As gymnax's do, it passes on what it lacks, `step_env` included."""

    def __init__(self, env):
        self._env = env

    def __getattr__(self, name):
        return getattr(self._env, name)

    def step(self, *args):
        observation, state, reward, *rest = self._env.step(*args)
        return observation, state, 2 * reward, *rest


class ResetsToOne(Walk):
    def reset(self, key, params):
        return jnp.zeros(2)


class Branches(OldWalk):
    def step_env(self, key, state, action, params):
        return super().step_env(key, state, 1 if action else 0, params)


class PaysTwo(OldWalk):
    def step_env(self, *args):
        observation, state, _, done, info = super().step_env(*args)
        return observation, state, jnp.ones(2), done, info


class Grows(OldWalk):
    def step(self, key, state, action, params):
        return self.step_env(key, state, action, params)

    def step_env(self, *args):
        observation, *rest = super().step_env(*args)
        return observation | {"odd": jnp.ones(3, bool)}, *rest


class HasNoSpace(Walk):
    def action_space(self, params):
        return 2
