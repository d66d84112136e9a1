"""What lies where in a search's folder, and how to tell one. Nothing here needs Optuna."""

import json
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from rlcli.errors import UserError, file_access
from rlcli.runs import folder

JOURNAL, STUDY_NAME, LOCKS = "study.log", "rlcli", ".locks"
BEST, PICTURE = "best.toml", "search.png"
TRIALS, FINALISTS, HELD_OUT = "trials", "finalists", "held-out"
LONGEST_LINE = 2**24  # of a journal; another program's file may have no line ends


def stored_identity(out: Path) -> dict[str, Any] | None:
    """Return what the search in a folder began with, or None if it holds no search.

    A name proves nothing. A search's journal begins by making our study and storing this in it.
    """
    with file_access(f"read {out / JOURNAL}"):
        if not (out / JOURNAL).is_file():
            return None
        with (out / JOURNAL).open("rb") as journal, suppress(ValueError, LookupError, TypeError):
            for entry in map(json.loads, iter(partial(journal.readline, LONGEST_LINE), b"")):
                if "study_name" not in entry:
                    identity = entry["user_attr"]["search"]
                    return dict(identity) if {"the space", "seed"} <= {*identity} else None
                if entry["study_name"] != STUDY_NAME:
                    break
    return None


def check_usable(out: Path) -> None:
    """Raise `UserError` unless the folder holds a search, or nothing that one could harm."""
    with file_access(f"use {out} for the search"):
        is_taken = out.is_file() or any(out.glob("[!.]*")) or (out / LOCKS).exists()
    if is_taken and not stored_identity(out):
        raise UserError(f"{out} holds something other than a search.\nChoose another --out.")


def runs_in(out: Path) -> list[Path]:
    """Return the runs of a search that have begun."""
    patterns = (f"{TRIALS}/trial-*", f"{FINALISTS}/trial-*/seed-*", f"{HELD_OUT}/trial-*/seed-*")
    return sorted(x.parent for each in patterns for x in out.glob(f"{each}/{folder.RECORD}"))


def refuse_part_of_search(path: Path) -> None:
    """Raise `UserError` if `path` is a search or one of its runs, which only `tune` may train."""
    with file_access(f"open {path}"):
        whole = path.resolve()
    stages = (
        each for each in (whole, *whole.parents) if each.name in (TRIALS, FINALISTS, HELD_OUT)
    )
    for out in (whole, *(stage.parent for stage in stages)):
        if stored_identity(out):
            what = "holds a search" if out == whole else f"is part of the search in {out}"
            raise UserError(
                f"{path} {what}, whose scores would be false after `resume`.\n"
                "To go on, give its `rlcli tune` command again. To train one of its policies "
                "further, use `rlcli train --init-from`."
            )
