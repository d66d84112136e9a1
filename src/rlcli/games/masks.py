"""Reading a game's action mask, by Gymnasium's convention or by sb3-contrib's."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rlcli.errors import UserError
from rlcli.games.batch import Env
from rlcli.plugins.tracebacks import user_code
from rlcli.spaces.masks import checked_mask
from rlcli.spaces.spec import EnvSpec

KEY, METHOD = "action_mask", "action_masks"
SOURCES = f'info["{KEY}"] from reset() and step(), or a method {METHOD}()'


def offers_mask(env: Env, info: Mapping[str, Any]) -> bool:
    return KEY in info or env.has_wrapper_attr(METHOD)


def read_mask(env: Env, info: Mapping[str, Any], spec: EnvSpec, ended: bool = False) -> np.ndarray:
    """Return the actions that are allowed after the `reset` or `step` that gave this `info`."""
    if KEY in info:
        return checked_mask(info[KEY], spec.actions.choices, ended=ended)
    if env.has_wrapper_attr(METHOD):
        with user_code(type(env.unwrapped).__name__, f"in {METHOD}()"):
            given = env.get_wrapper_attr(METHOD)()
        return checked_mask(given, spec.actions.choices, ended=ended)
    if ended:
        return np.ones(spec.actions.size, bool)
    raise UserError(f"The game gave no action mask at one of its steps.\nIt needs {SOURCES}.")


def mask_if_used(
    env: Env, info: Mapping[str, Any], spec: EnvSpec, ended: bool = False
) -> np.ndarray | None:
    return read_mask(env, info, spec, ended) if spec.masked else None
