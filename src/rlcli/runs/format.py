"""The version of what is stored, and the JSON files that carry it."""

import json
from pathlib import Path
from typing import Any

from rlcli.errors import UserError, file_access
from rlcli.runs.durable import write_whole

FORMAT = 3


def write_record(path: Path, record: dict[str, Any]) -> None:
    """Write a JSON file of the present format."""
    record = {key: value for key, value in record.items() if key != "format"}
    write_whole(path, json.dumps({"format": FORMAT, **record}, indent=2) + "\n")


def read_record(path: Path) -> dict[str, Any]:
    with file_access(f"read {path}"):
        content = path.read_bytes()
    try:
        record = json.loads(content)
        newer = record["format"] > FORMAT
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise UserError(f"{path} is damaged, or is not rlcli's.") from error
    if newer:
        raise UserError(
            f"{path} has format {record['format']}, and this rlcli reads up to {FORMAT}.\n"
            "Upgrade rlcli to open it."
        )
    return record
