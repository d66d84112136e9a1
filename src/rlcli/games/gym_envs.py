"""Gymnasium environments, checked at every step: one for playing, many for training."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import repeat
from typing import Any

import gymnasium
import jax
import numpy as np
from jaxtyping import Bool, Shaped

from rlcli.errors import UserError
from rlcli.games.batch import LOST_LIFE, Env, Steps
from rlcli.games.global_random import seed_globals
from rlcli.games.infos import UNKNOWN, pack
from rlcli.games.masks import read_mask
from rlcli.games.pictures import checked_picture
from rlcli.plugins.tracebacks import FAULTS, user_traceback
from rlcli.settings.columns import column_of
from rlcli.spaces.observations import as_arrays
from rlcli.spaces.spec import EnvSpec, Observation

STEP_RESULT = "(observation, reward, terminated, truncated, info)"
LARGEST = float(np.finfo(np.float32).max)
ABSENT = object()


class CheckedEnv(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Checks what a game returns, and names the game in its faults.

    `info` holds each metric's last value in the episode, or None. `arrays` is
    the last observation as an agent takes it. If it `keeps_info`, `packed_info` is the last step's,
    as the game gave it.
    """

    def __init__(self, env: Env, name: str, metric_keys: Sequence[str]) -> None:
        super().__init__(env)
        self.name, self.space, self.length = name, env.observation_space, 0
        self.columns = {key: column_of(key) for key in metric_keys}
        self.metrics: dict[str, float | None] = dict.fromkeys(self.columns.values())
        self.keeps_info, self.packed_info = False, UNKNOWN

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self.length, self.metrics = 0, dict.fromkeys(self.metrics)
        try:
            result = self.env.reset(seed=seed, options=options)
        except FAULTS as error:
            raise user_traceback(error, self.name, "in reset()") from error
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise self._fault("reset() must return (observation, info).")
        return result[0], self._check(*result)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.length += 1
        try:
            result = self.env.step(action)
        except FAULTS as error:
            raise user_traceback(
                error, self.name, f"at step {self.length} of an episode"
            ) from error
        try:
            observation, given, terminated, truncated, info = result
            reward, info = float(np.asarray(given).item()), dict(info)
            terminated, truncated = bool(terminated), bool(truncated)
        except (TypeError, ValueError) as error:
            raise self._fault(f"step() must return {STEP_RESULT}: {error}.") from error
        if not abs(reward) < LARGEST:
            raise self._fault(f"its reward is {reward}, which is not finite in 32 bits.")
        if self.keeps_info:
            self.packed_info = pack(info)
        return observation, reward, terminated, truncated, self._check(observation, info)

    def close(self) -> None:
        try:
            self.env.close()
        except FAULTS as error:
            raise user_traceback(error, self.name, "in close()") from error

    def render(self) -> Any:
        try:
            picture: Any = self.env.render()
        except FAULTS as error:
            raise user_traceback(error, self.name, "in render()") from error
        return checked_picture(picture, self.name) if self.render_mode == "rgb_array" else picture

    def _check(self, observation: Any, info: dict[str, Any]) -> dict[str, Any]:
        try:
            self.arrays = as_arrays(self.space, observation)
        except UserError as error:
            raise self._fault(str(error)) from error
        for key, column in self.columns.items():
            if (given := _look_up(info, key)) is ABSENT:
                continue
            try:
                value = float(np.asarray(given, float).item())
            except (TypeError, ValueError) as error:
                keys = [f"{key}.{inner}" for inner in given] if isinstance(given, Mapping) else []
                remedy = f"\nName one of {', '.join(keys)}." if keys else ""
                raise self._fault(
                    f"the metric {key} is {given!r}, not a number.{remedy}"
                ) from error
            self.metrics[column] = value if math.isfinite(value) else None
        return info | self.metrics

    def _fault(self, what: str) -> UserError:
        when = f"step {self.length}" if self.length else "the start"
        return UserError(f"{self.name} went wrong at {when} of an episode: {what}")


class GymEnvs:
    """Environments that are stepped one after another, in this process."""

    def __init__(self, make_env: Callable[[], CheckedEnv], spec: EnvSpec, count: int) -> None:
        self.spec, self.stack_axis = spec, () if spec.frames else 1
        self.envs = [make_env() for _ in range(count)]
        for env in self.envs:
            env.keeps_info = spec.goals is not None
        self.masks = np.ones((count, spec.actions.size), bool) if spec.masked else None

    def reset(
        self, which: Bool[np.ndarray, "env"], seeds: Sequence[int] | None = None
    ) -> Observation:
        for position, index in enumerate(np.flatnonzero(which)):
            if (seed := None if seeds is None else seeds[position]) is not None:
                seed_globals(seed)
            _, info = self.envs[index].reset(seed=seed)
            if self.masks is not None:
                self.masks[index] = read_mask(self.envs[index], info, self.spec)
        return self._observation()

    def step(self, actions: Shaped[np.ndarray, "env *action"]) -> Steps:
        results = map(CheckedEnv.step, self.envs, self.spec.actions.to_each_env(actions))
        _, reward, terminated, truncated, infos = zip(*results, strict=True)
        if self.masks is not None:
            ended = np.logical_or(terminated, truncated)
            self.masks = np.array(list(map(read_mask, self.envs, infos, repeat(self.spec), ended)))
        no_value = np.logical_or(terminated, [LOST_LIFE in info for info in infos])
        return Steps(
            observation=self._observation(),
            reward=np.array(reward),
            terminated=np.array(terminated),
            truncated=np.greater(truncated, terminated),
            discount=(~no_value).astype(np.float32),
            metrics={
                name: np.array([info[name] for info in infos], float)
                for name in self.envs[0].metrics
            },
            infos=np.array([e.packed_info for e in self.envs], object) if self.spec.goals else None,
        )

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _observation(self) -> Observation:
        arrays = (env.arrays for env in self.envs)
        batch = jax.tree.map(lambda *parts: np.expand_dims(parts, self.stack_axis), *arrays)
        return self.spec.with_mask(batch, self.masks)


def _look_up(info: Any, key: str) -> Any:
    """Return the value of a key, where `rewards.collision` also reaches into a table."""
    if not isinstance(info, Mapping):
        return ABSENT
    first, dot, rest = key.partition(".")
    return _look_up(info.get(first), rest) if dot and key not in info else info.get(key, ABSENT)
