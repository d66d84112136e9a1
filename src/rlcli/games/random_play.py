"""Playing one environment at random, to see what it gives."""

from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Discrete, Space

from rlcli.errors import UserError
from rlcli.games.batch import Env
from rlcli.games.global_random import seed_globals
from rlcli.games.masks import mask_if_used, read_mask
from rlcli.spaces.spec import EnvSpec, Observation


class RandomStep(NamedTuple):
    """`observation` is what the step led to, and `following` what the next one starts from."""

    observation: Observation
    reward: float
    ended: bool
    following: Observation
    mask: np.ndarray | None  # of the action taken


def random_play(env: Env, spec: EnvSpec, seed: int) -> Iterator[RandomStep]:
    """Yield steps without end. If `spec.masked`, every action is an allowed one."""

    def look(seen: Any, info: Any, ended: bool = False) -> tuple[Observation, np.ndarray | None]:
        mask = mask_if_used(env, info, spec, ended)
        return spec.from_env(seen, mask=mask), mask

    seed_globals(seed)
    _, mask = look(*env.reset(seed=seed))
    space = deepcopy(env.action_space)  # copies of a game may share theirs
    space.seed(seed)
    while True:
        seen, reward, terminated, truncated, info = env.step(_random_action(space, spec, mask))
        ended, before = bool(terminated or truncated), mask
        observation, mask = look(seen, info, ended)
        following, mask = look(*env.reset()) if ended else (observation, mask)
        yield RandomStep(observation, float(reward), ended, following, before)


def first_action(env: Env, info: Any, spec: EnvSpec) -> Any:
    """Return the middle of a continuous space, or else the first action that is allowed."""
    if spec.actions.continuous:
        return spec.actions.to_env(np.zeros(spec.actions.size))
    mask = np.ones(spec.actions.size, bool)
    with suppress(UserError):  # it may have no mask, and one that is not used need not be valid
        mask = read_mask(env, info, spec)
    return _chosen(spec, [part.argmax() for part in _parts(mask, spec)])


def _random_action(space: Space[Any], spec: EnvSpec, mask: np.ndarray | None) -> Any:
    if mask is None:
        return space.sample()
    choose = space.np_random.choice
    return _chosen(spec, [choose(np.flatnonzero(part)) for part in _parts(mask, spec)])


def _parts(mask: np.ndarray, spec: EnvSpec) -> list[np.ndarray]:
    return np.split(mask, np.cumsum(spec.actions.choices)[:-1])


def _chosen(spec: EnvSpec, choices: list[Any]) -> Any:
    is_single = isinstance(spec.action_space, Discrete)
    return spec.actions.to_env(choices[0] if is_single else np.array(choices))
