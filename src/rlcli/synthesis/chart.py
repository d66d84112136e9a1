"""An episode as a picture: area and delay after each step, above the latest steps."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageDraw, ImageFont

from rlcli.synthesis.abc_pool import Circuit

WIDTH, HEIGHT, LEFT, RIGHT, PLOT, LINE, LISTED = 520, 420, 76, 500, 96, 20, 6
GROUND, TEXT, FAINT, AREA, DELAY, OVER = (
    *("#0c0e12", "#f0f2f5", "#6c7684"),
    *("#45c98a", "#5aa9f0", "#f0685a"),
)


def chart(
    circuits: Sequence[Circuit], names: Sequence[str], length: int, limit: float
) -> UInt8[np.ndarray, "height width 3"]:
    """Draw an episode's circuits, from the one before its first step; past the limit, in red."""
    image = Image.new("RGB", (WIDTH, HEIGHT), GROUND)
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(14)

    def plot(title: str, values: list[float], mark: float, top: int, colour: str) -> None:
        low, high = min(*values, mark), max(*values, mark)

        def y(value: float) -> float:
            return top + PLOT * (high - value) / (high - low or 1)

        draw.text((LEFT, top - 8), title, colour, font, anchor="ld")
        for value in {low, high}:
            draw.text((LEFT - 10, y(value)), f"{value:,.6g}", FAINT, font, anchor="rm")
        draw.line((LEFT, y(mark), RIGHT, y(mark)), FAINT)
        points = [(LEFT + (RIGHT - LEFT) * i / length, y(value)) for i, value in enumerate(values)]
        draw.line(points, colour, width=2)
        for point, circuit in zip(points, circuits, strict=True):
            draw.circle(point, 3, OVER if circuit.delay > limit else colour)

    plot("area, and the first", [circuit.area for circuit in circuits], circuits[0].area, 34, AREA)
    plot("delay, and the limit", [circuit.delay for circuit in circuits], limit, 172, DELAY)
    steps = list(enumerate(zip(names, circuits[1:], strict=True), 1))[-LISTED:]
    for row, (step, (name, circuit)) in enumerate(steps):
        y = HEIGHT - LINE * (LISTED - row)
        draw.text((LEFT - 10, y), str(step), FAINT, font, anchor="rm")
        draw.text((LEFT, y), name[:34], TEXT, font, anchor="lm")
        draw.text((RIGHT - 90, y), f"{circuit.area:,}", AREA, font, anchor="rm")
        colour = OVER if circuit.delay > limit else DELAY
        draw.text((RIGHT, y), f"{circuit.delay:,}", colour, font, anchor="rm")
    return np.asarray(image)
