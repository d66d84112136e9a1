"""Reading earlier formats as the present one. Nothing here changes a file."""

import json
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from rlcli.games.infos import as_text
from rlcli.settings.common import Settings

DROPPED_FROM_STATE = {"agent.step", "learned"}  # the engine's metadata and the figures hold these

# From the start of a name in a state of format 2 to the start of that name in format 1.
_POLICY_AGENT = {
    r"agent\.weights\.variables\.params": "agent.weights.network",
    r"agent\.weights\.normaliser": "agent.weights.scales",
}
_VALUE_AGENT = {
    r"agent\.weights\.variables\.params": "agent.online",
    r"agent\.weights\.normaliser": "agent.scales",
    r"agent\.(target|average)\.params": r"agent.\1",
    r"agent\.replay\.terminal": "agent.replay.terminated",
}
_EVERY_AGENT = {
    r"agent\.weights\.normaliser\.returns": "agent.returns.moments",
    r"agent\.weights\.normaliser\.running_return": "agent.returns.so_far",
    r"agent\.optimiser_state": "agent.optimiser",
    r"actor\.variables\.params": "actor.network",
    r"actor\.normaliser": "actor.scales",
    r"games\.carry": "games.memory",
    r"games\.episodes": "games.playing",
}
# Format 1 had no dropout, and acting never reads the moments of the returns.
_NEW = r"(agent\.weights|actor)\.dropout_seed|actor\.normaliser\.(returns\..*|running_return)"
_GOAL_RECORD = "info|miss|(ended|went_on)_at_goal|nearest_(endings|other)|wrong_(rewards|example)"


def renamed(stored: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    """Return stored settings under the `known` names. Up to format 2, PPO's had `passes`."""
    is_renamed = "update_epochs" in known and "passes" not in known
    names = {"passes": "update_epochs"} if is_renamed else {}
    return {names.get(key, key): value for key, value in stored.items()}


def settings(stored: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    """Return a run's settings. One that is older than a setting keeps what it had without it."""
    return {"action_masks": False, "game_as_is": True} | renamed(stored, known)


def action_log(metadata: dict[str, Any]) -> dict[str, Any]:
    """Return a state's metadata with its actions packed, and with the rest of a present log."""
    games = metadata["engine"].get("games") or {}
    if games.keys() != {"seeds", "ages", "rewards", "actions"}:
        return metadata
    actions = np.array(games["actions"])
    packed = as_text(actions.astype(np.float32 if actions.dtype.kind == "f" else np.int32))
    games = games | {"actions": packed, "calls": [], "episodes": [0] * len(games["seeds"])}
    return metadata | {"engine": metadata["engine"] | {"games": games}}


def steps_agree(metadata: Mapping[str, Any]) -> bool:
    """Return whether a state's two counts of its steps agree. Up to format 2 it had no checksum."""
    seeds = metadata["epoch_stats"] if "epoch_stats" in metadata else metadata["tallies"]
    return metadata["engine"]["step"] == max((seed["step"] for seed in seeds), default=None)


def lacked_by_format_2(name: str) -> bool:
    """Return whether an array of a state starts afresh.

    Hindsight kept no infos and no endings, and the best weights were only in their checkpoint.
    """
    return bool(re.search(rf"^infos$|^best\.|\.goals\.({_GOAL_RECORD})(\.|$)", name))


def noise_in_format_2(stored: Collection[str]) -> dict[str, str]:
    """Return the stored name of sac's and td3's correlated noise, which was their whole carry."""
    return {"games.carry.0": "games.carry"} if "games.carry" in stored else {}


def policy_arrays(stored: Mapping[str, np.ndarray], step: int, envs: int) -> dict[str, np.ndarray]:
    """Return a checkpoint's arrays under their present names.

    Format 1 kept the returns' deviation but not their mean, which is taken to be 0.
    """
    arrays = {re.sub(r"^scales\.", "normaliser.", name): array for name, array in stored.items()}
    scale = arrays.pop("normaliser.reward", np.zeros((), np.float32))
    return arrays | {
        "dropout_seed": np.zeros((), np.uint32),
        "normaliser.reward_scale": scale,
        "normaliser.running_return": np.zeros(envs, np.float32),
        "normaliser.returns.seen": np.array(step * (scale > 0), np.float32),
        "normaliser.returns.mean": np.zeros((), np.float32),
        "normaliser.returns.variance": np.array(scale**2, np.float32),
    }


def reward_scale(stored: Mapping[str, np.ndarray], mode: Any) -> dict[str, np.ndarray]:
    """Return a checkpoint's arrays with the unit of its values as it was.

    Up to format 2, normalised rewards were divided by 0.1 or more, and the largest was not kept.
    """
    name = "normaliser.reward_scale"
    is_floored = mode == "normalise" and np.isclose(stored.get(name, 0), 0.1)
    return dict(stored) | ({name: np.ones((), np.float32)} if is_floored else {})


def state_names(names: Collection[str]) -> dict[str, str | None]:
    """Return the name under which format 1 stored each array, or None if it starts afresh."""
    renames = _EVERY_AGENT | (_VALUE_AGENT if "agent.replay.terminal" in names else _POLICY_AGENT)

    def stored_as(name: str) -> str:
        for new, old in renames.items():
            name = re.sub(rf"^{new}(?=\.|$)", old, name)
        return re.sub(r"^((agent|actor)(\.weights)?\.scales\.reward)_scale$", r"\1", name)

    return {name: None if re.fullmatch(_NEW, name) else stored_as(name) for name in names}


def state_metadata(stored: Mapping[str, Any], read: Callable[[str], np.ndarray]) -> dict[str, Any]:
    """Return a state's metadata. Format 1 summed the loss over the run, and kept no more."""
    engine = dict(stored["engine"])
    if "loss" in engine:
        totals = [(engine.pop("updates"), engine.pop("loss"))]
    else:  # the compiled engine's were an array
        totals = read("learned").T.tolist()
    epoch_stats = []
    for tally, (updates, loss) in zip(map(dict, stored["tallies"]), totals, strict=True):
        figures = {"loss": [loss - tally.pop("loss"), updates - tally.pop("updates")]}
        epoch_stats.append(tally | {"figures": figures})
    return {"seconds": stored["seconds"], "epoch_stats": epoch_stats, "engine": engine}


def run_record(stored: Mapping[str, Any], results: Path) -> dict[str, Any]:
    """Return a run's record. Format 1 told of a wrong circuit only among the game's results."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        if json.loads((results / "result.json").read_bytes())["proof"] == "different":
            return {
                **stored,
                "problem": "Its circuit is NOT equivalent to the design: do not use it.",
            }
    return dict(stored)


def earlier_defaults(stored: Mapping[str, Any], model: type[Settings]) -> dict[str, Any]:
    """Return the settings of a search or an experiment of format 2, whose presets differed."""
    if not stored or "game_as_is" in stored:
        return {}
    had = {each.name: each.default for each in model.settings()} | {"game_as_is": True}
    return had | {k: v for k, v in settings(stored, had).items() if k in had and k != "seed"}


def config_file(stored: Mapping[str, Any], model: type[Settings]) -> dict[str, Any]:
    """Return a run's `config.toml` so that it repeats the run: no preset adds a newer setting.

    Another file in a run, which does not name every setting, is left to the preset.
    """
    values = renamed(stored, model.model_fields)
    had = earlier_defaults(values, model) if values.keys() >= {"preset", "rmsprop_start"} else {}
    return {key: had[key] for key in had.keys() - {"game_as_is"} if had[key] is not None} | values
