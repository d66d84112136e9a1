"""Traffic: overtake as many cars as possible on a highway of seven lanes."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from jaxtyping import Array, Int, PRNGKeyArray

from rlcli.games.built_in import road
from rlcli.games.built_in.drawing import Canvas
from rlcli.games.built_in.road import AGENT_Y, GONE, LANES, PX, ROW, ROWS, Action, Cars
from rlcli.games.built_in.settings import TrafficArgs
from rlcli.games.jax_game import JaxGame

FRAMES, CAR_ROWS, REVERSAL_COST = 4_000, 7, 1e-5
TEMPER_COLOURS = ("#8fa3bf", "#e2725b", "#c9a0dc")


class Drive(NamedTuple):
    cars: Cars
    actions: Int[Array, "4"]  # the last ones, newest last
    frames: Int[Array, ""]
    distance: Int[Array, ""]  # the sum of the agent's speeds
    hard_brakes: Int[Array, ""]
    lane_reversals: Int[Array, ""]


class Traffic(JaxGame):
    stack, action_names = 4, tuple(action.name for action in Action)

    def __init__(self, **args: Any) -> None:
        self.args = options = TrafficArgs.parse(args, "game argument")
        self.rows = AGENT_Y // ROW + np.arange(-options.rows_ahead, options.rows_behind + 1)
        self.sides = np.arange(-options.side_lanes, options.side_lanes + 1)
        grid = Box(-1, 1, (len(self.rows), len(self.sides)), np.float32)
        self.observation_space = Dict(grid=grid, actions=Discrete(len(Action)))
        self.action_space = Discrete(len(Action))
        self.max_steps = math.ceil(FRAMES / options.frames_per_step)
        self.steps_per_second = 60 / options.frames_per_step

    def reset(self, key: PRNGKeyArray) -> Drive:
        actions, zero = jnp.full(4, Action.hold.value), jnp.array(0)
        return Drive(road.start(self.args.cars, key), actions, zero, zero, zero, zero)

    def step(self, state: Drive, action: Array, key: PRNGKeyArray) -> tuple[Drive, Array, bool]:
        is_turn = action >= Action.left
        reverses = is_turn & (state.actions == Action.left + Action.right - action).any()

        def one_frame(index: Array, carry: tuple[Drive, Array]) -> tuple[Drive, Array]:
            (before, reward), now = carry, jnp.where(is_turn & (index > 0), Action.hold, action)
            cars, frame = road.frame(before.cars, now, jax.random.fold_in(key, index))
            reversal, counts = frame.turned & reverses, before.frames < FRAMES
            after = before._replace(
                cars=cars,
                frames=before.frames + counts,
                distance=before.distance + counts * cars.speed[0],
                hard_brakes=before.hard_brakes + counts * frame.hard_brake,
                lane_reversals=before.lane_reversals + reversal,
            )
            return after, reward + counts * frame.overtaken - REVERSAL_COST * reversal

        state, reward = jax.lax.fori_loop(0, self.args.frames_per_step, one_frame, (state, 0.0))
        return state._replace(actions=jnp.append(state.actions[1:], action)), reward, False

    def observe(self, state: Drive) -> dict[str, Array]:
        cars = state.cars
        lanes, behind_front = cars.lane[0] + self.sides, self.rows[None] - (cars.y // ROW)[:, None]
        in_row = (behind_front >= 0) & (behind_front < CAR_ROWS)
        held = (in_row.T * 1.0) @ (cars.lane[:, None] == lanes[None]) > 0
        on_road = (lanes >= 1) & (lanes <= LANES)
        return {"grid": jnp.where(on_road[None], held, -1.0), "actions": state.actions[-1]}

    def metrics(self, state: Drive) -> dict[str, Array]:
        return {
            "speed": state.distance / jnp.maximum(state.frames, 1),
            "hard_brakes": state.hard_brakes,
            "lane_reversals": state.lane_reversals,
        }

    def render(self, state: Drive) -> np.ndarray:
        """Draw at half scale. What the grid covers is lit, and colours mark kinds of driver."""
        cars, width, verge, height = state.cars, 32, 20, ROWS * 5
        canvas = Canvas(LANES * width + 2 * verge, height, "#1f3d2b")
        canvas.box(verge, 0, LANES * width, height, "#23272e")
        seen = [lane for lane in (cars.lane[0] + self.sides).tolist() if 1 <= lane <= LANES]
        left = verge + (seen[0] - 1) * width
        canvas.box(left, 5 * int(self.rows[0]), len(seen) * width, 5 * len(self.rows), "#333b48")
        for line in range(1, LANES):
            for dash in range(int(state.distance) // PX % 50 - 50, height, 50):
                canvas.box(verge + line * width - 0.5, dash, 1, 22, "#7b8390")
        for slot in reversed(np.flatnonzero(cars.lane != GONE).tolist()):
            x, y = verge + (int(cars.lane[slot]) - 1) * width + 7, int(cars.y[slot]) / PX / 2
            colour = TEMPER_COLOURS[cars.temper[slot]] if slot else "#ffd84d"
            canvas.box(x, y, 18, 5 * CAR_ROWS, colour, radius=5)
            canvas.box(x + 2, y + 8, 14, 6, "#161a20", radius=2)
            canvas.box(x + 3, y + 26, 12, 4, "#161a20", radius=1)
        canvas.box(0, 0, LANES * width + 2 * verge, 30, "#11141a")
        canvas.text(verge + LANES * width / 2, 15, f"{cars.speed[0]} km/h", 18, "#ffd84d")
        return canvas.pixels()
