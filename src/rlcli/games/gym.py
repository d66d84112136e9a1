"""Any Gymnasium environment as a game."""

import math
import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import tomli_w
from gymnasium.spaces import Box, Discrete

from rlcli.errors import UserError
from rlcli.games import registry
from rlcli.games.gym_envs import CheckedEnv, GymEnvs, stack_of_one
from rlcli.games.interface import Envs, GameName
from rlcli.games.spaces import is_continuous, map_parts
from rlcli.games.workers import Workers
from rlcli.settings.columns import column_of

# Many games draw with pygame, which would greet the user and look for a sound card.
os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")

USUAL_FPS = 30


class GymGame:
    stacked = False
    thread_safe = False

    def __init__(self, name: GameName, args: Mapping[str, Any], metrics: Sequence[str]) -> None:
        _check_storable(args)
        self.name, self.spec = name.name, registry.spec_of(name.name)
        self.args, self.metric_keys = args, metrics
        self.metric_names = tuple(dict.fromkeys(map(column_of, metrics)))
        with closing(self.make_env()) as env:
            self.observation_space, self.action_space = env.observation_space, env.action_space
            map_parts(lambda _: None, self.observation_space)
            self.action_names = _action_names(env)
            self.steps_per_second: float = env.metadata.get("render_fps") or USUAL_FPS
            self.renders = "rgb_array" in env.metadata.get("render_modes", ())
            self.max_steps = env.spec.max_episode_steps if env.spec else None
            self.observe(env.reset(seed=0)[0])
        limit = f"at most {self.max_steps:,} steps" if self.max_steps else "no time limit"
        given = (f"{key}={value!r}" for key, value in args.items())
        self.protocol = ", ".join([f"Gymnasium's {self.spec.id}", limit, *given])

    def observe(self, observation: Any) -> Any:
        return stack_of_one(self.observation_space, observation)

    def make_env(self, render_mode: str | None = None) -> CheckedEnv:
        args = {**self.args, "render_mode": render_mode} if render_mode else self.args
        return CheckedEnv(registry.make(self.spec, args), self.name, self.metric_keys)

    def make_envs(self, count: int, workers: int) -> Envs:
        make_group = partial(GymEnvs, self.make_env)
        return Workers(make_group, count, workers) if workers else make_group(count)


def _action_names(env: CheckedEnv) -> tuple[str, ...]:
    space = env.action_space
    if is_continuous(space):
        assert isinstance(space, Box)
        return tuple(f"action[{index}]" for index in range(math.prod(space.shape)))
    assert isinstance(space, Discrete)
    meanings = getattr(env.unwrapped, "get_action_meanings", list)()
    numbers = space.start + np.arange(space.n)
    return tuple(map(str, meanings if len(set(meanings)) == space.n else numbers))


def _check_storable(args: Mapping[str, Any]) -> None:
    for key, value in args.items():
        try:
            tomli_w.dumps({key: value})
        except TypeError as error:
            raise UserError(
                f"The game argument {key}={value!r} cannot be stored in the run's config.toml.\n"
                "Use numbers, text, true, false and lists, or register an id that holds it."
            ) from error
