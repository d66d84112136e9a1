"""A game's spaces as JSON, so that a checkpoint can act without its game."""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from rlcli.spaces.actions import Listed
from rlcli.spaces.players import STATE, Players
from rlcli.spaces.spec import EnvSpec


def spec_to_json(spec: EnvSpec) -> dict[str, Any]:
    observation, action = map(_to_json, (spec.observation_space, spec.action_space))
    stored = {"observation": observation, "action": action, "frames": spec.frames}
    if players := spec.players:
        stored["players"] = {
            "names": players.names,
            "observations": list(map(_to_json, players.observation_spaces)),
            "actions": list(map(_to_json, players.action_spaces)),
            "have_masks": players.have_masks,
        }
    return stored


def spec_from_json(stored: Mapping[str, Any]) -> EnvSpec:
    spaces = _from_json(stored["observation"]), _from_json(stored["action"])
    if players := stored.get("players"):
        own = ([*map(_from_json, players[key])] for key in ("observations", "actions"))
        state = cast(Dict, spaces[0]).spaces.get(STATE)
        players = Players(players["names"], next(own), next(own), state, players["have_masks"])
    return EnvSpec(*spaces, frames=int(stored["frames"]), players=players)


def _to_json(space: Space[Any]) -> dict[str, Any]:
    match space:
        case Box():
            bounds = {"low": _bound_to_json(space.low), "high": _bound_to_json(space.high)}
            return {"type": "Box", "shape": list(space.shape), "dtype": space.dtype.name, **bounds}
        case Listed():
            return {"type": "Listed", "values": space.values}
        case Discrete():
            return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
        case MultiDiscrete():
            nvec, start, dtype = space.nvec.tolist(), space.start.tolist(), space.dtype.name
            return {"type": "MultiDiscrete", "nvec": nvec, "start": start, "dtype": dtype}
        case MultiBinary():
            return {"type": "MultiBinary", "shape": list(space.shape)}
        case Dict():
            return {"type": "Dict", "spaces": {str(k): _to_json(v) for k, v in space.items()}}
        case Tuple():
            return {"type": "Tuple", "spaces": list(map(_to_json, space))}
    return {"type": "left out"}


def _from_json(stored: Mapping[str, Any]) -> Space[Any]:
    match stored["type"]:
        case "Box":
            shape, dtype = tuple(stored["shape"]), np.dtype(stored["dtype"])
            low, high = (np.resize(np.array(stored[end], dtype), shape) for end in ("low", "high"))
            return Box(low, high, shape, dtype.type)
        case "Listed":
            return Listed(stored["values"])
        case "Discrete":
            return Discrete(stored["n"], start=stored["start"])
        case "MultiDiscrete":
            return MultiDiscrete(
                stored["nvec"], stored.get("dtype", "int64"), start=stored["start"]
            )
        case "MultiBinary":
            return MultiBinary(stored["shape"])
        case "Dict":
            return Dict({key: _from_json(part) for key, part in stored["spaces"].items()})
        case "Tuple":
            return Tuple(map(_from_json, stored["spaces"]))
        case "left out":
            return Space()
    raise ValueError(f"unknown space {stored['type']}")


def _bound_to_json(bound: np.ndarray) -> list[Any]:
    """Flatten a bound, to one value if all are the same. JSON has no infinity: that is text."""
    values = bound.ravel()
    values = values[:1] if (values == values[:1]).all() else values
    return [value if np.isfinite(value) else str(value) for value in values.tolist()]
