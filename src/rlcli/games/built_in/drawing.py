"""Shapes with smooth edges, for the pictures of the built-in games."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

FINE = 2  # drawn this many times larger, and then reduced


class Canvas:
    """A shape is placed by its top left corner and its size."""

    def __init__(self, width: int, height: int, colour: str) -> None:
        self.image = Image.new("RGB", (FINE * width, FINE * height), colour)
        self.draw = ImageDraw.Draw(self.image)

    def box(
        self, x: float, y: float, width: float, height: float, colour: str, radius: float = 0
    ) -> None:
        self.draw.rounded_rectangle(_corners(x, y, width, height), FINE * radius, colour)

    def oval(self, x: float, y: float, width: float, height: float, colour: str) -> None:
        self.draw.ellipse(_corners(x, y, width, height), colour)

    def polygon(self, points: Sequence[tuple[float, float]], colour: str) -> None:
        self.draw.polygon([(FINE * x, FINE * y) for x, y in points], colour)

    def text(self, x: float, y: float, text: str, size: int, colour: str) -> None:
        """Write text, centred on the point."""
        font = ImageFont.load_default(FINE * size)
        self.draw.text((FINE * x, FINE * y), text, colour, font, anchor="mm")

    def pixels(self) -> np.ndarray:
        return np.array(self.image.reduce(FINE))


def _corners(x: float, y: float, width: float, height: float) -> list[float]:
    return [FINE * x, FINE * y, FINE * (x + width) - 1, FINE * (y + height) - 1]
