"""FlappyBird: flap through the gaps between pipes."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from rlcli.games.built_in.drawing import Canvas
from rlcli.games.built_in.settings import FlappyBirdArgs
from rlcli.games.jax_game import JaxGame

WIDTH, HEIGHT, GROUND = 288, 512, 404
BIRD_X, BIRD_WIDTH, BIRD_HEIGHT, FLAP, FASTEST_FALL = 57, 34, 24, -9, 10
PIPE_WIDTH, PIPE_SPEED, GAP, ENTRANCE = 52, 4, 100, 298
FRAME_SIDE, PIPE_GREY = 84, 110


class Flight(NamedTuple):
    """The pipes are in order from the left. The first has left the screen, or is leaving it."""

    y: Int[Array, ""]
    speed: Int[Array, ""]
    pipe_x: Int[Array, "3"]
    gap_top: Int[Array, "3"]
    passed: Int[Array, ""]


class FlappyBird(JaxGame):
    max_steps, action_names = 10_000, ("nothing", "flap")

    def __init__(self, **args: Any) -> None:
        self.args = FlappyBirdArgs.parse(args, "game argument")
        self.action_space = Discrete(2)
        self.observation_space = Box(-5, 5, (5,), np.float32)
        if self.args.observation == "pixels":
            self.observation_space, self.stack = Box(0, 255, (FRAME_SIDE,) * 2, np.uint8), 4

    def reset(self, key: PRNGKeyArray) -> Flight:
        pipe_x, zero = jnp.array([-144, 288, 432]), jnp.array(0)
        return Flight(jnp.array(244), zero, pipe_x, _gap_tops(key), zero)

    def step(self, state: Flight, action: Array, key: PRNGKeyArray) -> tuple[Flight, Array, Array]:
        speed = jnp.where(action == 1, FLAP, jnp.minimum(state.speed + 1, FASTEST_FALL))
        y, x, top = state.y + speed, state.pipe_x - PIPE_SPEED, state.gap_top
        to_go = x + PIPE_WIDTH // 2 - (BIRD_X + BIRD_WIDTH // 2)
        passes = ((to_go <= 0) & (to_go > -PIPE_SPEED)).any()
        beside = (x < BIRD_X + BIRD_WIDTH) & (x + PIPE_WIDTH > BIRD_X)
        hits_pipe = (beside & ((y < top) | (y + BIRD_HEIGHT > top + GAP))).any()
        crashes = hits_pipe | (y <= 0) | (y + BIRD_HEIGHT >= GROUND)

        enters = (x[1] > 0) & (x[1] < 5)
        x = jnp.where(enters, jnp.append(x[1:], ENTRANCE), x)
        top = jnp.where(enters, jnp.append(top[1:], _gap_tops(key)[0]), top)
        reward = jnp.where(crashes, -1, jnp.where(passes, 1, 0.1))
        return Flight(y, speed, x, top, state.passed + (passes & ~crashes)), reward, crashes

    def observe(self, state: Flight) -> Array:
        if self.args.observation == "pixels":
            return _frame(state)
        # The second pipe is the one to pass: a new one enters as the bird's tail clears it.
        gaps = (state.gap_top[1:] + (GAP - BIRD_HEIGHT) / 2 - state.y) / GAP
        distance = (state.pipe_x[1] - BIRD_X) / 100
        return jnp.array([2 * state.y / GROUND - 1, state.speed / FASTEST_FALL, distance, *gaps])

    def metrics(self, state: Flight) -> dict[str, Array]:
        return {"pipes": state.passed}

    def render(self, state: Flight) -> np.ndarray:
        canvas, y = Canvas(WIDTH, HEIGHT, "#18324f"), int(state.y)
        canvas.oval(205, 40, 46, 46, "#f5ecc8")
        for x, height in ((-60, 150), (60, 210), (190, 130)):
            canvas.oval(x, GROUND - height / 2, 190, height, "#21456a")
        for x, top in zip(state.pipe_x.tolist(), state.gap_top.tolist(), strict=True):
            for start, end, rim in ((0, top, top - 14), (top + GAP, GROUND, top + GAP)):
                canvas.box(x + 2, start, PIPE_WIDTH - 4, end - start, "#3fae8f")
                canvas.box(x + 9, start, 6, end - start, "#6fd3b4")
                canvas.box(x, rim, PIPE_WIDTH, 14, "#2c8a70", radius=3)
        canvas.box(0, GROUND, WIDTH, HEIGHT - GROUND, "#2b2622")
        canvas.box(0, GROUND, WIDTH, 6, "#b48a55")
        canvas.polygon(
            [(BIRD_X + 26, y + 9), (BIRD_X + 36, y + 13), (BIRD_X + 26, y + 17)], "#ff7b4a"
        )
        canvas.oval(BIRD_X, y, BIRD_WIDTH - 4, BIRD_HEIGHT, "#ffd45e")
        wing_tip = (BIRD_X + 1, y + 12 - int(state.speed))
        canvas.polygon([(BIRD_X + 7, y + 9), (BIRD_X + 18, y + 14), wing_tip], "#d99a26")
        canvas.oval(BIRD_X + 20, y + 6, 5, 5, "#1b1b1b")
        canvas.text(WIDTH / 2, 460, str(state.passed), 44, "#f5ecc8")
        return canvas.pixels()


def _gap_tops(key: PRNGKeyArray) -> Int[Array, "3"]:
    return 100 + 10 * jax.random.randint(key, (3,), 0, 8)


def _frame(state: Flight) -> Array:
    """Draw all above the ground. A partly covered pixel is partly lit, which shows speed."""
    bird = jnp.outer(_cover(state.y, BIRD_HEIGHT, GROUND), _cover(BIRD_X, BIRD_WIDTH, WIDTH))
    pipes = sum(
        jnp.outer(1 - _cover(top, GAP, GROUND), _cover(x, PIPE_WIDTH, WIDTH))
        for x, top in zip(state.pipe_x, state.gap_top, strict=True)
    )
    return jnp.round(255 * bird + PIPE_GREY * pipes * (1 - bird)).astype(jnp.uint8)


def _cover(start: ArrayLike, length: int, whole: int) -> Float[Array, "side"]:
    """Return the share of each pixel along a side that a stretch of the screen covers."""
    covered = jnp.clip(jnp.linspace(0, whole, FRAME_SIDE + 1) - start, 0, length)
    return jnp.diff(covered) * FRAME_SIDE / whole
