"""Noticing edits to the user's files. Scores from before and after one cannot be compared."""

import os
import zlib
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import jax

from rlcli.errors import UserError, file_access
from rlcli.experiments.tuning import layout
from rlcli.experiments.tuning.search import Search
from rlcli.runs import checkpoints, folder
from rlcli.training.conditions import conditions_of
from rlcli.training.config import resolve
from rlcli.training.plan import Plan

Digests = Mapping[str, int | str]  # by a file's name


class EditedError(UserError):
    """A file differs from the one that a search began with."""

    def __init__(self, name: object, out: Path) -> None:
        super().__init__(
            f"{name} was edited after the search in {out} began, so its scores could not be "
            "compared.\nUndo the edit, or choose another --out."
        )


class Originals:
    """The digests that a search began with, and those that its runs have recorded since."""

    def __init__(self, out: Path, first: Digests) -> None:
        self.out, self.digests = out, dict(first)
        for run in layout.runs_in(out):
            self.add(run)

    def add(self, run: Path) -> None:
        """Check a run's files. It may know some that the search did not at first."""
        self.check(recorded := folder.record_if_begun(run).get("sources", {}))
        self.digests |= recorded

    def check(self, digests: Digests) -> None:
        if edited := [name for name, x in digests.items() if self.digests.get(name, x) != x]:
            raise EditedError(min(edited), self.out)


def present_digests(search: Search, plan: Plan) -> Digests:
    """Digest the user's code, the files that the game's arguments name, and `--init-from`.

    Each trial reads `--config` again, so that must still give the same values.
    """
    request = search.request
    fresh = resolve(request.agent, request.flags, request.config)  # a game digests as it is made
    if fresh.chosen != search.resolved.chosen:
        raise EditedError(request.config, search.out)
    digests = dict(conditions_of(plan._replace(game=fresh.game))["sources"])
    for value in jax.tree.leaves(fresh.settings.game_args):
        if isinstance(value, str) and os.path.isfile(value):  # noqa: PTH113  (takes any text)
            digests[f"The file {value}"] = _checksum(Path(value))
    if start := fresh.start:
        policy = checkpoints.digest(start.checkpoint.arrays)
        digests[f"The policy in {fresh.settings.init_from}"] = policy
    return digests


def _checksum(path: Path) -> int:
    checksum = 0
    with file_access(f"read {path}"), path.open("rb") as file:
        for block in iter(partial(file.read, 2**20), b""):
            checksum = zlib.crc32(block, checksum)
    return checksum
