"""Named arrays in an Orbax checkpoint."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import orbax.checkpoint.experimental.v1 as ocp

Arrays = Mapping[str, np.ndarray]

# Orbax warns at every save and load of the layout that `write` picks. Digests are the real check.
_FALSE_ALARMS = ("Skipping merge of OCDBT", "TensorStore data files not found")
logging.getLogger("absl").addFilter(
    lambda record: not any(alarm in str(record.msg) for alarm in _FALSE_ALARMS)
)


def write(folder: Path, arrays: Arrays) -> None:
    """It returns when all is on disk, and makes no copy of the arrays."""
    context = ocp.Context()
    # Orbax's default layout finds its own files with an unescaped glob. Under a path with
    # brackets it finds none, and writes a checkpoint that does not open.
    context.array.saving.use_ocdbt = False
    context.memory.deepcopy_host_arrays = False
    try:
        with context:
            ocp.save(folder.absolute(), dict(arrays))
    except ValueError as error:  # TensorStore's word for a full disk
        raise OSError(str(error).partition("[")[0].strip()) from error


def read(folder: Path, names: Sequence[str] | None = None) -> dict[str, Any]:
    """All of them, or only those of these names. Damage raises whatever it leads to."""
    context = ocp.Context()
    context.pytree.loading.partial_load = names is not None
    with context:
        return ocp.load(folder.absolute(), names and dict.fromkeys(names, np.ndarray))
