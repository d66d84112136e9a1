"""Gymnax's games, as `gymnax:Breakout-MinAtar`, and any other object with their interface.

Since gymnax 1, `step` tells termination from truncation and keeps the final observation. Before
that it hid both behind its autoreset, so there the adapter calls `step_env`.
"""

import dataclasses
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from inspect import signature
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Space, Tuple
from jaxtyping import Array, PRNGKeyArray

from rlcli.errors import UserError, unknown
from rlcli.games.arguments import check_like_defaults
from rlcli.games.jax_game import JaxGame
from rlcli.games.observation_pictures import draw_observation
from rlcli.plugins import Plugin, short
from rlcli.plugins.tracebacks import user_code
from rlcli.plugins.trust import UntrustedRun

PREFIX = "gymnax:"
INSTALL = "pip install --no-deps gymnax && pip install seaborn"
LIMIT = "max_steps_in_episode"
RESULTS = {
    "reset": "(observation, state)",
    "step": "(observation, state, reward, terminated, truncated, info)",
    "step_env": "(observation, state, reward, done, info)",
}


def names(received: UntrustedRun | None = None) -> list[str]:
    """Return the names of gymnax's games. Raise `UserError` if it cannot be imported."""
    try:
        with received.importing("gymnax") if received else nullcontext():
            import gymnax
    except ImportError as error:
        raise UserError(f"Cannot import gymnax: {error}.\nInstall it: {INSTALL}") from error
    return [PREFIX + id_ for id_ in gymnax.registered_envs]


def find(given: str, received: UntrustedRun | None = None) -> Plugin:
    """Return the class of the game `gymnax:ID`, in any letter case."""
    known = {name.lower(): name for name in names(received)}
    if (name := known.get(given.lower())) is None:
        raise unknown("game", given, known.values(), "`rlcli list games` lists them all.")
    import gymnax

    make = partial(gymnax.make, name.removeprefix(PREFIX))
    return _plugin(name, make, lambda: type(make()[0]), __name__)


def has_interface(target: Any) -> bool:
    """Return whether it is such an environment, its class, or the pair that `gymnax.make` gives."""
    env = _pair(target)[0]
    return hasattr(env, "step_env") or hasattr(env, "default_params")


def adapt(plugin: Plugin) -> Plugin:
    """Return a `JaxGame` class for a user's class or object that `has_interface`."""
    if isinstance(cls := plugin.target, type):
        return _plugin(plugin.name, plugin.__call__, lambda: cls, cls.__module__)
    cls = type(_pair(plugin.target)[0])
    return _plugin(f"<{cls.__name__}>", lambda: plugin.target, None, cls.__module__)


class State(NamedTuple):
    """Gymnax's state, with what only its `reset` and `step` tell."""

    inner: Any
    observation: Any
    truncated: Array


class GymnaxGame(JaxGame):
    """The environment that a subclass's `make` gives, alone or with its params.

    A game argument replaces a field of the params, or goes to the constructor of `env_class()`.
    """

    name: str
    make: Callable[..., Any]
    env_class: Callable[[], type] | None  # None if the environment is made already

    def __init__(self, **args: Any) -> None:
        takes = signature(self.env_class()).parameters if args and self.env_class else {}
        with user_code(self.name, "as it was made"):
            self.env, params = _pair(self.make(**{k: v for k, v in args.items() if k in takes}))
        with user_code(self.name, "in default_params"):
            params = self.env.default_params if params is None else params
        fields = _fields(params)
        check_like_defaults(self.name, args, {k: x.default for k, x in takes.items()} | fields)
        self.params = _replaced(params, {k: v for k, v in args.items() if k in fields})
        self.limit = int(getattr(self.params, LIMIT, 0))
        # 1 is the base class's default, which an environment that has no limit may have left.
        self.max_steps = self.limit if self.limit > 1 else None

        key = jax.random.key(0)
        first = jax.eval_shape(self.reset, key)
        self.action_space = self._space("action_space")
        self.observation_space = self._space("observation_space", first.observation)
        action = jax.ShapeDtypeStruct(self.action_space.shape, self.action_space.dtype)
        with user_code(self.name, "in step()"):
            result = jax.eval_shape(self.env.step, key, first.inner, action, self.params)
        self.tells_truncation = isinstance(result, tuple) and len(result) == 6
        if not (self.tells_truncation or hasattr(type(self.env), "step_env")):
            raise UserError(
                f"{self.name}'s step() hides the final observation, and its class has no "
                "step_env().\nUse gymnax 1 or newer, or give the environment without its wrappers."
            )
        self._check_step(first, *jax.eval_shape(self.step, first, action, key))

    def reset(self, key: PRNGKeyArray) -> State:
        observation, inner = self._call("reset", key, self.params)
        return State(inner, observation, jnp.bool(False))

    def step(self, state: State, action: Array, key: PRNGKeyArray) -> tuple[State, Array, Array]:
        step = self._step if self.tells_truncation else self._step_env
        observation, inner, *outcome = step(key, state.inner, action)
        reward, terminated, truncated = map(jnp.squeeze, map(jnp.asarray, outcome))
        return State(inner, observation, truncated.astype(bool)), reward, terminated

    def is_truncated(self, state: State) -> Array:
        return state.truncated

    def observe(self, state: State) -> Any:
        return state.observation

    def render(self, state: State) -> np.ndarray:
        return draw_observation(state.observation)

    def _step(self, *given: Any) -> tuple[Any, ...]:
        _, inner, *outcome, info = self._call("step", *given, self.params)
        if not (isinstance(info, Mapping) and "final_observation" in info):
            raise UserError(f'{self.name}\'s step() must give info["final_observation"].')
        return info["final_observation"], inner, *outcome

    def _step_env(self, *given: Any) -> tuple[Any, ...]:
        """An episode has terminated if it would be done under a later time limit too."""
        observation, inner, reward, done, _ = self._call("step_env", *given, self.params)
        later = _replaced(self.params, {LIMIT: self.limit + 2} if self.limit else {})
        return observation, inner, reward, self._call("step_env", *given, later)[3], done

    def _call(self, method: str, *args: Any) -> tuple[Any, ...]:
        with user_code(self.name, f"in {method}()"):
            result = getattr(self.env, method)(*args)
        if not (isinstance(result, tuple) and len(result) == RESULTS[method].count(",") + 1):
            raise UserError(f"{self.name}'s {method}() must return {RESULTS[method]}.")
        return result

    def _space(self, method: str, given: Any = None) -> Space[Any]:
        with user_code(self.name, f"in {method}()"):
            declared = getattr(self.env, method)(self.params)
        try:
            return _converted(declared, given)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise UserError(
                f"{self.name}'s {method}() must return a Box, Discrete, Dict or Tuple that "
                f"describes it, not {declared!r}: {error}."
            ) from error

    def _check_step(self, first: State, second: State, reward: Any, terminated: Any) -> None:
        """Raise `UserError` unless the shapes that a step gives let it be compiled into a loop."""
        method = "step()" if self.tells_truncation else "step_env()"
        for what, x in {"reward": reward, "end": terminated, "time-out": second.truncated}.items():
            if x.shape:
                raise UserError(f"{self.name}'s {method} gives its {what} the shape {x.shape}.")
        for what, *pair in zip(("a state", "an observation"), first, second, strict=False):
            before, after = (jax.tree.map(lambda x: str(x.shape), each) for each in pair)
            if before != after:
                raise UserError(
                    f"{self.name}'s {method} gives {what} of {after}, where reset() gave {before}."
                )


def _plugin(
    name: str, make: Callable[..., Any], env_class: Callable[[], type] | None, module: str
) -> Plugin:
    """The class counts as the `module`'s, so that a run notices an edit to the user's file."""
    members = {"make": staticmethod(make), "env_class": env_class and staticmethod(env_class)}
    members |= {"name": short(name), "__module__": module}  # type: ignore[dict-item]
    return Plugin(name, type(GymnaxGame.__name__, (GymnaxGame,), members))


def _pair(given: Any) -> tuple[Any, Any]:
    """Return an environment and its params, or None for its default ones."""
    is_pair = isinstance(given, tuple | list) and len(given) == 2
    return (given[0], given[1]) if is_pair else (given, None)


def _fields(params: Any) -> dict[str, Any]:
    if dataclasses.is_dataclass(params):
        return {field.name: getattr(params, field.name) for field in dataclasses.fields(params)}
    return params._asdict() if hasattr(params, "_asdict") else {}


def _replaced(params: Any, changes: Mapping[str, Any]) -> Any:
    """Return a dataclass or a named tuple with other values. A list becomes an array."""
    if not changes:
        return params
    changes = {key: jnp.asarray(x) if isinstance(x, list) else x for key, x in changes.items()}
    if isinstance(params, tuple):
        return params._replace(**changes)  # type: ignore[attr-defined]
    return dataclasses.replace(params, **changes)


def _converted(space: Any, given: Any = None) -> Space[Any]:
    """Return a Gymnasium space. The shapes and types of what is `given` overrule the declared.

    Several of gymnax's own games declare others than they give, and gymnax never checks.
    """
    if isinstance(parts := getattr(space, "spaces", None), Mapping):
        return Dict({key: _converted(x, given and given[key]) for key, x in parts.items()})
    if parts is not None:
        return Tuple(_converted(x, given and given[index]) for index, x in enumerate(parts))
    like = space if given is None else given
    shape, dtype = tuple(like.shape), np.dtype(like.dtype)
    if hasattr(space, "n") and not shape and dtype.kind != "f":
        return Discrete(int(space.n))
    if dtype.kind == "b":
        return Box(0, 1, shape, dtype)
    bounds = (0, space.n - 1) if hasattr(space, "n") else (space.low, space.high)
    low, high = (np.asarray(bound, np.float64) for bound in bounds)
    if tuple(space.shape) != shape and low.size * high.size > 1:
        low, high = np.array([-np.inf, np.inf])
    if dtype.kind in "iu":
        low, high = (np.clip(x, np.iinfo(dtype).min, np.iinfo(dtype).max) for x in (low, high))
    low, high = (np.broadcast_to(x, shape or x.shape).reshape(shape) for x in (low, high))
    return Box(low.astype(dtype), high.astype(dtype), shape, dtype)
