"""All that a run's numbers depend on. If it changes, a run is not exact."""

from collections.abc import Mapping
from typing import Any

from rlcli.plugins import are_same_parts
from rlcli.plugins.sources import source_digests
from rlcli.runs import folder
from rlcli.settings.fields import as_flag_value
from rlcli.settings.layers import as_list
from rlcli.system.process import processor
from rlcli.training.plan import Plan

# `resume` may change the first of these, and the others do not reach a run's numbers.
FREE_SETTINGS = (
    *("steps", "max_seconds", "stop_at", "device", "agent", "game", "wrappers", "torso"),
    *("save_seconds", "checkpoint_epochs", "track"),
)


def conditions_of(plan: Plan) -> dict[str, Any]:
    """Return them as `run.json` holds them."""
    torso = plan.agent.torso.module
    code = [type(plan.game), plan.agent.cls, *([type(torso)] if torso else [])]
    code += [each.target for each in plan.callbacks]
    return {
        "device": plan.device.device_kind,
        "processor": processor(),
        "cores": plan.cores,
        "sources": {**plan.game.sources, **source_digests(code)},
        "settings": plan.settings.flat(),
    }


def changes(record: Mapping[str, Any], plan: Plan) -> list[str]:
    """Return in words what has changed since a run with this record began."""
    now = conditions_of(plan) | {"versions": folder.versions()}
    found = [
        f"it began with {key} = {record[key]}"
        for key in ("device", "processor", "cores")
        if record.get(key, now[key]) != now[key]
    ]
    if record["versions"] != now["versions"]:
        found.append("its libraries have changed")
    old, new = record.get("settings", now["settings"]), now["settings"]
    for key in old | new:
        if key not in FREE_SETTINGS and old.get(key) != new.get(key):
            found.append(f"it began with {key} = {as_flag_value(old.get(key)) or 'none'}")
    for role in ("agent", "game", "wrappers", "torso"):
        if not are_same_parts(as_list(old[role] or []), as_list(new[role] or [])):
            found.append(f"its {role} changed")
    if not are_same_parts(record.get("callbacks", []), [each.name for each in plan.callbacks]):
        found.append("its callbacks changed")
    digests = record.get("sources", {})
    edited = (
        name for name, digest in now["sources"].items() if digests.get(name, digest) != digest
    )
    return [*found, *(f"{name} was edited" for name in sorted(edited))]
