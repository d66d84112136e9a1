"""A picture of an observation, for a game that draws none of its own."""

import colorsys
from typing import Any

import jax
import numpy as np

SIDE = 320  # pixels, at least
BACKGROUND = 24
GOLDEN_RATIO = 0.618  # of a turn between hues, which keeps neighbouring planes far apart


def draw_observation(observation: Any) -> np.ndarray:
    """Draw a grid with a colour for each of its planes, and anything else as a bar a number."""
    parts = [np.asarray(part, np.float32) for part in jax.tree.leaves(observation)]
    if grids := [part for part in parts if part.ndim in (2, 3)]:
        return _grid(np.atleast_3d(grids[0]))
    return _bars(np.concatenate([part.ravel() for part in parts]))


def _grid(planes: np.ndarray) -> np.ndarray:
    """A cell has the colour of its strongest plane, or of the last of several as strong."""
    strength = np.abs(planes) / (np.abs(planes).max() or 1)
    top = planes.shape[-1] - 1 - strength[..., ::-1].argmax(axis=-1)
    cells = BACKGROUND + strength.max(axis=-1)[..., None] * (_colours(planes)[top] - BACKGROUND)
    size = -(-SIDE // max(planes.shape[:2]))
    return cells.astype(np.uint8).repeat(size, axis=0).repeat(size, axis=1)


def _bars(values: np.ndarray) -> np.ndarray:
    """Bars start at the middle line, and are squashed so that any number fits."""
    heights, levels = values / (1 + np.abs(values)), np.linspace(1, -1, SIDE)[:, None]
    filled = (np.minimum(heights, 0) <= levels) & (levels <= np.maximum(heights, 0))
    picture = np.where(filled[..., None], _colours(values), BACKGROUND).astype(np.uint8)
    return picture.repeat(-(-SIDE // len(values)), axis=1)


def _colours(array: np.ndarray) -> np.ndarray:
    """Return a colour for each place along the last axis."""
    hues = np.arange(array.shape[-1]) * GOLDEN_RATIO % 1
    return 255 * np.array([colorsys.hsv_to_rgb(hue, 0.65, 0.95) for hue in hues])
