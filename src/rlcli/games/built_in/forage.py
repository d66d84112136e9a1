"""Catch and Avoid: food, and perhaps poison, on a walled grid."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete
from jaxtyping import Array, Int, PRNGKeyArray

from rlcli.games.built_in.drawing import Canvas
from rlcli.games.built_in.settings import ForageArgs
from rlcli.games.jax_game import JaxGame

SIDE, CELL_PIXELS = 5, 12
MOVES = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}
WALL_GREY, GREYS = 40, (255, 170, 90)  # the agent, the food and the poison


class Field(NamedTuple):
    """A cell is row x 5 + column. The first item is the food."""

    agent: Int[Array, ""]
    items: Int[Array, "items"]
    touched: Int[Array, "items"]


class Catch(JaxGame):
    poisons = 0
    max_steps, steps_per_second = 50, 5
    action_names = tuple(MOVES)

    def __init__(self, **args: Any) -> None:
        self.args = ForageArgs.parse(args, "game argument")
        pixels = Box(0, 255, ((SIDE + 2) * CELL_PIXELS,) * 2, np.uint8)
        grid = Box(0, 1, (3, SIDE, SIDE), np.uint8)
        self.observation_space = pixels if self.args.observation == "pixels" else grid
        self.action_space = Discrete(len(MOVES))

    def reset(self, key: PRNGKeyArray) -> Field:
        cells = jax.lax.top_k(jax.random.uniform(key, (SIDE**2,)), 2 + self.poisons)[1]
        return Field(cells[0], cells[1:], jnp.zeros_like(cells[1:]))

    def step(self, state: Field, action: Array, key: PRNGKeyArray) -> tuple[Field, Array, bool]:
        place = jnp.array(jnp.divmod(state.agent, SIDE)) + jnp.array(list(MOVES.values()))[action]
        row, column = jnp.clip(place, 0, SIDE - 1)
        agent = row * SIDE + column
        touched = state.items == agent
        free = jax.random.uniform(key, (SIDE**2,)).at[state.items].set(-1).argmax()
        state = Field(agent, jnp.where(touched, free, state.items), state.touched + touched)
        return state, touched[0] * 1.0 - touched[1:].sum(), False

    def observe(self, state: Field) -> Array:
        kinds = (state.agent[None], state.items[:1], state.items[1:])
        planes = jnp.array(
            [jax.nn.one_hot(cells, SIDE**2, dtype=jnp.uint8).sum(0) for cells in kinds]
        )
        planes = planes.reshape(3, SIDE, SIDE).astype(jnp.uint8)
        if self.args.observation == "grid":
            return planes
        greys = sum(plane * jnp.uint8(grey) for plane, grey in zip(planes, GREYS, strict=True))
        walled = jnp.pad(greys, 1, constant_values=WALL_GREY)
        return walled.repeat(CELL_PIXELS, axis=0).repeat(CELL_PIXELS, axis=1)

    def metrics(self, state: Field) -> dict[str, Array]:
        poison = {"poison": state.touched[1:].sum()} if self.poisons else {}
        return {"food": state.touched[0], **poison}

    def render(self, state: Field) -> np.ndarray:
        cell, wall = 76, 20
        canvas = Canvas(SIDE * cell + 2 * wall, SIDE * cell + 2 * wall, "#39435a")

        def corner(index: Any) -> tuple[int, int]:
            return wall + int(index) % SIDE * cell, wall + int(index) // SIDE * cell

        for index in range(SIDE**2):
            canvas.box(*corner(index), cell, cell, "#1b2130" if index % 2 else "#202738")
        x, y = corner(state.items[0])
        canvas.oval(x + 18, y + 22, 40, 38, "#58d68d")
        canvas.polygon([(x + 38, y + 24), (x + 42, y + 10), (x + 54, y + 12)], "#2f9e5e")
        for x, y in map(corner, state.items[1:]):
            canvas.polygon([(x + 38, y + 14), (x + 64, y + 60), (x + 12, y + 60)], "#ef5d60")
            canvas.box(x + 36, y + 30, 4, 15, "#1b2130")
            canvas.oval(x + 35, y + 49, 6, 6, "#1b2130")
        x, y = corner(state.agent)
        canvas.box(x + 10, y + 10, 56, 56, "#62b6ff", radius=16)
        for eye in (x + 23, x + 44):
            canvas.oval(eye, y + 26, 9, 14, "#1b2130")
        return canvas.pixels()


class Avoid(Catch):
    poisons = 4
