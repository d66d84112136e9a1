"""Named arrays in an Orbax checkpoint."""

import logging
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import orbax.checkpoint.experimental.v1 as ocp

Arrays = Mapping[str, np.ndarray]


def write(folder: Path, arrays: Arrays) -> None:
    """It returns when all is on disk, and makes no copy of the arrays."""
    context = ocp.Context()
    # Orbax's default layout finds its own files with an unescaped glob. Under a path with
    # brackets it finds none, and writes a checkpoint that does not open.
    context.array.saving.use_ocdbt = False
    context.memory.deepcopy_host_arrays = False
    try:
        with context, _quiet():
            ocp.save(folder.absolute(), dict(arrays))
    except ValueError as error:  # TensorStore's word for a full disk
        raise OSError(str(error).partition("[")[0].strip()) from error


def read(folder: Path, names: Sequence[str] | None = None) -> dict[str, Any]:
    """All of them, or only those of these names. Damage raises whatever it leads to."""
    context = ocp.Context()
    context.pytree.loading.partial_load = names is not None
    with context, _quiet():
        return ocp.load(folder.absolute(), names and dict.fromkeys(names, np.ndarray))


@contextmanager
def _quiet() -> Iterator[None]:
    """Orbax warns of the layout that `write` picks, and logs a failure many times as it raises."""
    usual_hook, logger = sys.unraisablehook, logging.getLogger("absl")

    def is_not_from_orbax(record: logging.LogRecord) -> bool:
        return "orbax" not in record.pathname

    def hook(unraisable: Any) -> None:
        if str(unraisable.exc_value) != "Event loop is closed":
            usual_hook(unraisable)

    logger.addFilter(is_not_from_orbax)
    sys.unraisablehook = hook
    try:
        yield
    finally:
        logger.removeFilter(is_not_from_orbax)
    # After a failure the hook stays: writes still under way report to a loop that is gone.
    if sys.unraisablehook is hook:
        sys.unraisablehook = usual_hook
