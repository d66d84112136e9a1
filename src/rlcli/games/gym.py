"""Any Gymnasium environment as a game."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

import jax
import numpy as np
import tomli_w
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import OrderEnforcing, TimeLimit

from rlcli.errors import UserError
from rlcli.games import registry
from rlcli.games.compiled.adapter import Compiled
from rlcli.games.compiled.classic import TWINS
from rlcli.games.compiled.env import JaxEnv
from rlcli.games.gym_envs import CheckedEnv, GymEnvs
from rlcli.games.interface import Env, GameName
from rlcli.games.journal import Journal
from rlcli.games.spaces import as_action, as_arrays, is_continuous, map_parts
from rlcli.games.workers import Workers
from rlcli.registration import BUILT_IN
from rlcli.settings.columns import column_of
from rlcli.settings.fields import Model

# Many games draw with pygame, which would greet the user and look for a sound card.
os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")

USUAL_FPS = 30


class GymGame:
    thread_safe = False
    watched: tuple[str, ...] = ()

    def __init__(self, name: GameName, args: Mapping[str, Any], metrics: Sequence[str]) -> None:
        _check_storable(args)
        self.name, self.spec = name.name, registry.spec_of(name.name)
        self.args, self.metric_keys = args, metrics
        with closing(self.make_env()) as env:
            self.observation_space, self.action_space = env.observation_space, env.action_space
            map_parts(lambda _: None, self.observation_space)
            self.action_names = _action_names(env)
            self.steps_per_second: float = env.metadata.get("render_fps") or USUAL_FPS
            self.renders = "rgb_array" in env.metadata.get("render_modes", ())
            self.max_steps = env.spec.max_episode_steps if env.spec else None
            self.stack, self.compiled = 0, None
            # What is wrong from the first step on is found before the run has a folder.
            env.reset(seed=0)
            env.step(as_action(self.action_space, np.zeros(self.action_space.shape or ())))
            if isinstance(bare := _without_plumbing(env), JaxEnv):
                self._adopt(bare)
            elif _is_stock(self.spec) and not metrics and args.keys() <= {"max_episode_steps"}:
                self.compiled = Compiled(
                    TWINS[self.spec.id](), self.observation_space, self.max_steps
                )
        self.metric_names = tuple(dict.fromkeys(map(column_of, self.metric_keys)))
        limit = f"at most {self.max_steps:,} steps" if self.max_steps else "no time limit"
        given = (f"{key}={value}" for key, value in self.args.items())
        self.protocol = ", ".join([self.spec.id, limit, *given])

    def observe(self, observation: Any) -> Any:
        arrays = as_arrays(self.observation_space, observation)
        return arrays if self.stack else jax.tree.map(lambda part: part[None], arrays)

    def make_env(self, render_mode: str | None = None) -> CheckedEnv:
        args = {**self.args, "render_mode": render_mode} if render_mode else self.args
        return CheckedEnv(registry.make(self.spec, args), self.name, self.metric_keys)

    def make_envs(self, count: int, workers: int) -> Journal:
        envs = Workers(self._make_group, count, workers) if workers else self._make_group(count)
        return Journal(envs, count, period=0)

    def _make_group(self, count: int) -> GymEnvs:
        registry.import_module_of(self.name)  # a worker has yet to
        return GymEnvs(self.make_env, self.stack > 0, count)

    def _adopt(self, env: JaxEnv) -> None:
        """Take from a JAX game all that a Gymnasium environment does not tell."""
        if unknown := set(self.metric_keys) - set(env.metric_names):
            raise UserError(
                f"{self.name} has no metric {min(unknown)}. All that it has are logged."
            )
        rules, self.metric_keys = env.game, env.metric_names
        self.stack = rules.stack if rules.stack > 1 else 0
        self.max_steps = min(filter(None, (self.max_steps, rules.max_steps)), default=None)
        self.compiled = Compiled(rules, self.observation_space, self.max_steps)
        if self.name in BUILT_IN and isinstance(options := getattr(rules, "args", None), Model):
            self.args = {**self.args, **options.model_dump(mode="json")}


def _is_stock(spec: EnvSpec) -> bool:
    """Whether it is a classic game as Gymnasium registers it, and not a user's by that id."""
    is_theirs = str(spec.entry_point).startswith("gymnasium.envs.classic_control.")
    return spec.id in TWINS and is_theirs and not (spec.kwargs or spec.additional_wrappers)


def _without_plumbing(env: Env) -> Env:
    """A wrapper of the user's stays, and so keeps a JAX game from being compiled without it."""
    while isinstance(env, CheckedEnv | OrderEnforcing | TimeLimit):
        env = env.env
    return env


def _action_names(env: CheckedEnv) -> tuple[str, ...]:
    space = env.action_space
    if is_continuous(space):
        assert isinstance(space, Box)
        return tuple(f"action[{index}]" for index in range(math.prod(space.shape)))
    assert isinstance(space, Discrete)
    meanings: Sequence[str] = getattr(env.unwrapped, "get_action_meanings", list)()
    numbers = space.start + np.arange(space.n)
    return tuple(map(str, meanings if len(set(meanings)) == space.n else numbers))


def _check_storable(args: Mapping[str, Any]) -> None:
    for key, value in args.items():
        try:
            tomli_w.dumps({key: value})
            json.dumps(value, allow_nan=False)
        except (TypeError, ValueError) as error:
            raise UserError(
                f"The game argument {key}={value!r} cannot be stored with the run.\n"
                "Use finite numbers, text, true, false and lists, or register an id that holds it."
            ) from error
