"""All beside its settings that a run's numbers depend on. If it changes, a run is not exact."""

from collections.abc import Mapping
from typing import Any

from rlcli.process import processor
from rlcli.runs import folder
from rlcli.sources import source_digests
from rlcli.training.plan import Plan


def conditions_of(plan: Plan) -> dict[str, Any]:
    """Return them as `run.json` holds them."""
    torso = plan.agent.torso.module
    classes = [type(plan.game), plan.agent.cls, *([type(torso)] if torso else [])]
    return {
        "device": plan.device.device_kind,
        "processor": processor(),
        "cores": plan.cores,
        "sources": {**plan.game.sources, **source_digests(classes)},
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
    digests = record.get("sources", {})
    edited = (
        name for name, digest in now["sources"].items() if digests.get(name, digest) != digest
    )
    return [*found, *(f"{name} was edited" for name in sorted(edited))]
