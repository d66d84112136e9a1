"""The full state of a run, for `resume`: Orbax arrays beside a `state.json` of plain metadata.

A large array is stored in pieces, and read back into its place one piece at a time, so that
neither saving nor loading needs the memory of a second replay.
"""

import hashlib
import json
import math
import shutil
import zlib
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import quote

import jax
import numpy as np

from rlcli.errors import UserError
from rlcli.runs import arrays, migrations
from rlcli.runs.durable import replacing
from rlcli.runs.folder import CHECKPOINTS
from rlcli.runs.format import read_record, write_record
from rlcli.system.signals import saving

STATE, ARRAYS = "state.json", "arrays"
PIECE_BYTES = 2**27
Block = tuple[slice, ...]


class Snapshot(NamedTuple):
    """`arrays` is a pytree whose shapes the settings decide, and whose `bytes` are of any length.

    `metadata` is all else, as JSON.
    """

    arrays: Any
    metadata: dict[str, Any]


def save(run: Path, snapshot: Snapshot) -> None:
    """Write a new state. The old one stays until the new one is whole, and has a name."""
    folder, old = run / CHECKPOINTS, _saved(run)
    folder.mkdir(exist_ok=True)
    with saving, replacing(folder / f"state-{max(old, default=0) + 1}") as draft:
        draft.mkdir()
        pieces: dict[str, np.ndarray] = {}
        for name, leaf in _named(snapshot.arrays).items():
            whole: Any = np.asarray(_plain(leaf))
            pieces |= {key: whole[*block, ...] for key, block in _pieces(name, whole).items()}
        arrays.write(draft / ARRAYS, pieces)
        checks = {key: _check(piece) for key, piece in pieces.items()}
        record = {"files": _sizes(draft), "crc32": checks, "facts": snapshot.metadata}
        write_record(draft / STATE, record | {"sha256": _digest(record)})
    for path in old.values():
        shutil.rmtree(path)


class SavedState(NamedTuple):
    """A state on disk, whose arrays are read when they are loaded."""

    folder: Path
    metadata: dict[str, Any]
    checks: Mapping[str, int]
    format: int

    @classmethod
    def newest(cls, run: Path) -> Self | None:
        if not (saved := _saved(run)):
            return None
        folder = saved[max(saved)]
        try:
            record = read_record(folder / STATE)
            if not _is_intact(record):
                raise _damaged(folder, f"its {STATE} is not what was saved")
            for name, _ in sorted(record["files"].items() - _sizes(folder).items()):
                raise _damaged(folder, f"{name} is missing or incomplete")
            return cls(folder, dict(record["facts"]), dict(record["crc32"]), record["format"])
        except (AttributeError, LookupError, TypeError) as error:
            raise _damaged(folder, f"its {STATE} is incomplete") from error

    def present_metadata(self) -> dict[str, Any]:
        """Return the metadata as the present format has them."""
        stored = self.metadata
        if self.format == 1:
            stored = migrations.state_metadata(stored, lambda key: self._read([key])[key])
        return migrations.action_log(stored) if self.format <= 2 else stored

    def verify(self) -> None:
        """Refuse a damaged state, as `load` would."""
        pieces = [key for key in self.checks if "@" in key]
        for keys in [list(self.checks.keys() - pieces), *([key] for key in pieces)]:
            self._read(keys)

    def load(self, like: Any) -> Snapshot:
        """Read the state into the shapes of `like`, a fresh run's arrays, which are used up."""
        leaves, metadata, checks = _named(like), self.present_metadata(), set(self.checks)
        stored_as: dict[str, str | None] = {name: name for name in leaves}
        if self.format == 1:
            stored_as = migrations.state_names(leaves)
            checks -= migrations.DROPPED_FROM_STATE
        if self.format <= 2:
            stored_as |= dict.fromkeys(filter(migrations.lacked_by_format_2, leaves))
            noise = migrations.noise_in_format_2(checks)
            stored_as |= {name: noise[name] for name in noise.keys() & leaves.keys()}
        for name in [name for name, leaf in leaves.items() if isinstance(leaf, bytes)]:
            if stored_as.pop(name):
                keys = [key for key in self.checks if key.partition("@")[0] == name]
                leaves[name] = b"".join(self._read([key])[key].data for key in keys)
                checks -= set(keys)
        blocks = {
            name: _pieces(key, _shape_of(leaves[name])) for name, key in stored_as.items() if key
        }
        wanted = {key for each in blocks.values() for key in each}
        if differing := checks ^ wanted:
            raise self._misfit(min(differing))
        small = self._read([key for key in wanted if "@" not in key])
        for name, leaf in ((name, leaves[name]) for name in blocks):
            if (key := stored_as[name]) in small:
                leaves[name] = self._placed(name, small[key], leaf)
                continue
            paste = jax.jit(jax.lax.dynamic_update_slice, donate_argnums=0)
            for key, block in blocks[name].items():
                piece = self._read([key])[key]
                if piece.shape != np.broadcast_to(0, leaf.shape)[block].shape:
                    raise self._misfit(name)
                corner = [part.start for part in block] + [0] * (leaf.ndim - len(block))
                leaves[name] = jax.block_until_ready(paste(leaves[name], piece, corner))
        return Snapshot(jax.tree.unflatten(jax.tree.structure(like), leaves.values()), metadata)

    def _read(self, keys: list[str]) -> dict[str, np.ndarray]:
        try:
            pieces = arrays.read(self.folder / ARRAYS, keys)
        except Exception as error:
            raise _damaged(self.folder, "its arrays cannot be read") from error
        for key in keys:
            if _check(pieces[key]) != self.checks[key]:
                raise _damaged(self.folder, f"{key} is not what was saved")
        return pieces

    def _placed(self, name: str, array: Any, like: Any) -> Any:
        if (array.shape, array.dtype) != (_plain(like).shape, _plain(like).dtype):
            raise self._misfit(name)
        if not isinstance(like, jax.Array):
            return np.array(array)
        return jax.device_put(
            jax.random.wrap_key_data(array) if _is_key(like) else array, like.sharding
        )

    def _misfit(self, name: str) -> UserError:
        return UserError(
            f"The state {self.folder} does not fit the run's game and settings, at {name}.\n"
            "If config.toml was edited or the game's spaces have changed, undo that."
        )


def _saved(run: Path) -> dict[int, Path]:
    numbered = {path.name.partition("-")[2]: path for path in (run / CHECKPOINTS).glob("state-*")}
    return {int(number): path for number, path in numbered.items() if number.isdecimal()}


def _digest(record: Mapping[str, Any]) -> str:
    content = json.dumps([record[key] for key in ("files", "crc32", "facts")])
    return hashlib.sha256(content.encode()).hexdigest()


def _is_intact(record: Mapping[str, Any]) -> bool:
    if record["format"] < 3 and "sha256" not in record:
        return migrations.steps_agree(record["facts"])
    return record["sha256"] == _digest(record)


def _sizes(folder: Path) -> dict[str, int]:
    files = filter(Path.is_file, (folder / ARRAYS).rglob("*"))
    return {file.relative_to(folder).as_posix(): file.stat().st_size for file in files}


def _named(tree: Any) -> dict[str, Any]:
    name = partial(jax.tree_util.keystr, simple=True, separator=".")
    # A key of a user's observation may hold anything, and a name becomes a folder.
    return {quote(name(path), safe=""): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _plain(leaf: Any) -> Any:
    if isinstance(leaf, bytes):
        return np.frombuffer(leaf, np.uint8)
    return jax.random.key_data(leaf) if _is_key(leaf) else leaf


def _shape_of(leaf: Any) -> Any:
    return jax.eval_shape(_plain, leaf) if _is_key(leaf) else leaf


def _pieces(name: str, array: Any) -> dict[str, Block]:
    """Return where each piece of an array lies. Orbax refuses an empty one, so that has none."""
    blocks = list(_blocks(array.shape, array.dtype.itemsize)) if array.size else []
    return {f"{name}@{n}" if block else name: block for n, block in enumerate(blocks)}


def _blocks(shape: tuple[int, ...], item_bytes: int) -> Iterator[Block]:
    row_bytes = math.prod(shape[1:]) * item_bytes
    if math.prod(shape) * item_bytes <= PIECE_BYTES:
        yield ()
        return
    rows = max(PIECE_BYTES // row_bytes, 1)
    for first in range(0, shape[0], rows):
        for rest in _blocks(shape[1:], item_bytes):
            yield slice(first, first + rows), *rest


def _check(piece: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(piece).data)


def _damaged(folder: Path, reason: str) -> UserError:
    return UserError(
        f"The state {folder} is damaged: {reason}.\nCopy it again. The run's policies are "
        "separate: `test`, `display` and `train --init-from` still take them."
    )
