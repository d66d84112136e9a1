"""The version of what is stored, and the JSON files that carry it."""

import json
import os
from pathlib import Path
from typing import Any

from rlcli.errors import UserError, file_access

FORMAT = 2


def write_record(path: Path, record: dict[str, Any]) -> None:
    """Write a JSON file of the present format."""
    record = {key: value for key, value in record.items() if key != "format"}
    write_whole(path, json.dumps({"format": FORMAT, **record}, indent=2) + "\n")


def write_whole(path: Path, text: str) -> None:
    """Replace a file so that a reader sees the old text or the new, even after a power cut."""
    draft = path.with_name(f".{path.name}.new")
    draft.write_text(text, "utf-8")
    sync(draft)
    draft.replace(path)


def sync(path: Path) -> None:
    """Wait until a file, or the names in a folder, are on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def read_record(path: Path) -> dict[str, Any]:
    with file_access(f"read {path}"):
        content = path.read_bytes()
    try:
        record = json.loads(content)
        newer = record["format"] > FORMAT
    except (ValueError, LookupError, TypeError) as error:
        raise UserError(f"{path} is damaged, or is not rlcli's.") from error
    if newer:
        raise UserError(
            f"{path} has format {record['format']}, and this rlcli reads up to {FORMAT}.\n"
            "Upgrade rlcli to open it."
        )
    return record
