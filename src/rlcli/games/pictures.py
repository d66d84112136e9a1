"""Checking what a game's `render` gives, so that no wrong picture is shown."""

from typing import Any

import numpy as np

from rlcli.errors import UserError

WANTED = "It must be an array of [height, width, 3], with values from 0 to 255."


def checked_picture(given: Any, game: str) -> np.ndarray:
    """Return a copy as bytes. Raise `UserError` for a mistake, which it names."""
    if given is None:
        raise UserError(
            f"{game}'s render() gave None.\nIt must return a picture when render_mode is "
            '"rgb_array": see that __init__ keeps its argument as self.render_mode.'
        )
    try:
        picture = np.asarray(given)
    except ValueError:
        picture = np.array(None)
    if picture.dtype.kind not in "uifb":
        fault = f"a {type(given).__name__}, which is no array of numbers"
    elif picture.shape[2:] != (3,) or not picture.size:
        fault = f"an array of shape {picture.shape}"
    elif not (picture.min() >= 0 and picture.max() < 256):
        fault = f"values from {picture.min():g} to {picture.max():g}"
    elif picture.dtype.kind in "fb" and 0 < picture.max() <= 1:
        fault = "values from 0 to 1, which would be black"
    else:
        return picture.astype(np.uint8)
    raise UserError(f"{game}'s render() gave {fault}.\n{WANTED}")
