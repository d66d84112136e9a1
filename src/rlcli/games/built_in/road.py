"""One frame of the highway of Traffic. `docs/games.md` gives its rules in words.

The road's cells are never laid out: who holds which is found by comparing each car with each.
"""

from enum import IntEnum
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

LANES, ROWS, FASTEST, HARD_BRAKE = 7, 100, 110, 20
PX = 9  # places are whole ninths of a pixel, since 1 km/h is 2/9 px a frame
ROW, AGENT_Y = 10 * PX, 700 * PX
GONE = 0  # the lane of a slot that holds no car
CALM, PUSHY, ERRATIC = range(3)


class Action(IntEnum):
    accelerate, brake, hold, left, right = range(5)


class Cars(NamedTuple):
    """A slot for each car, the agent's first. `rested` counts frames since a side was picked."""

    lane: Int[Array, "car"]
    y: Int[Array, "car"]
    speed: Int[Array, "car"]
    cruise: Int[Array, "car"]
    temper: Int[Array, "car"]
    rested: Int[Array, "car side"]


class Frame(NamedTuple):
    """What a frame did for the agent: `overtaken` is those it passed less those that passed it."""

    overtaken: Int[Array, ""]
    hard_brake: Bool[Array, ""]
    turned: Bool[Array, ""]


def start(slots: int, key: PRNGKeyArray) -> Cars:
    empty = Cars._make([*jnp.zeros((5, slots), jnp.int32), jnp.zeros((slots, 2), jnp.int32)])
    chance = jax.random.uniform(key, (2,))
    cars = _placed(empty, slot=0, lane=4, y=AGENT_Y, speed=60, chance=chance)
    return _placed(cars, slot=1, lane=6, y=800 * PX, speed=60, chance=chance)


def frame(cars: Cars, action: Int[Array, ""], key: PRNGKeyArray) -> tuple[Cars, Frame]:
    chance = jax.random.uniform(key, (len(cars.lane) + 6,))
    cars = _come_and_go(cars, chance[:6])
    choice, rested = _drivers(cars, chance[6:])
    choice = choice.at[0].set(action)

    leader_speed = _leader_speed(cars)
    pedal = ((choice == Action.accelerate) & (leader_speed > FASTEST)) * 1 - (
        choice == Action.brake
    )
    speed = jnp.where(leader_speed < cars.speed, leader_speed, cars.speed + pedal).clip(0, FASTEST)

    wanted = cars.lane + (choice == Action.right) - (choice == Action.left)
    blocked = (_holds(cars, -1, 7) & (cars.lane[None] == wanted[:, None])).any(axis=1)
    turns = (
        (wanted != cars.lane) & (wanted >= 1) & (wanted <= LANES) & ~blocked & (cars.lane != GONE)
    )

    y = cars.y - 2 * (speed - speed[0])
    overtaken = ((y > AGENT_Y) * 1 - (cars.y > AGENT_Y)).sum(where=cars.lane != GONE)
    moved = cars._replace(lane=jnp.where(turns, wanted, cars.lane), y=y, speed=speed, rested=rested)
    return moved, Frame(overtaken, cars.speed[0] - speed[0] > HARD_BRAKE, turns[0])


def _among(chance: Float[Array, "*shape"], low: int | Array, high: int | Array) -> Array:
    """Draw a whole number from `low` to `high`, each as likely."""
    return low + (chance * (high + 1 - low)).astype(jnp.int32)


def _placed(
    cars: Cars,
    *,
    slot: int | Array,
    lane: int | Array,
    y: int | Array,
    speed: int | Array,
    chance: Array,
) -> Cars:
    here = jnp.arange(len(cars.lane)) == slot
    new = (lane, y, speed, _among(chance[0], 50, 99), _among(chance[1], CALM, ERRATIC))
    columns = (jnp.where(here, value, old) for value, old in zip(new, cars[:-1], strict=True))
    return Cars._make([*columns, jnp.where(here[:, None], 3, cars.rested)])


def _come_and_go(cars: Cars, chance: Float[Array, "6"]) -> Cars:
    inside = (cars.y >= -200 * PX) & (cars.y <= 1200 * PX)
    cars = cars._replace(lane=jnp.where(inside, cars.lane, GONE))

    ahead = chance[1] < 0.5
    first, last, y = jnp.where(ahead, jnp.array([-170, 0, -100]), jnp.array([930, 1070, 1010])) * PX
    near = jnp.where((cars.y >= first) & (cars.y <= last), cars.lane, GONE)
    free = (jnp.arange(1, LANES + 1)[:, None] != near[None]).all(axis=1)
    lane = 1 + jnp.argmax(jnp.cumsum(free) > _among(chance[2], 0, free.sum() - 1))
    enters = (chance[0] < 0.5) & free.any() & (cars.lane == GONE).any()
    slot = jnp.where(enters, jnp.argmin(cars.lane), -1)
    speed = _among(chance[3], 30, jnp.where(ahead, 60, 90))
    return _placed(cars, slot=slot, lane=lane, y=y, speed=speed, chance=chance[4:])


def _rows(cars: Cars) -> tuple[Int[Array, "car"], Int[Array, "car"], Int[Array, "car"]]:
    """Return the row c that the rules count from, and the first and last that a car holds."""
    c = -(-cars.y // ROW)
    return c, cars.y // ROW - 1, c + 8


def _holds(cars: Cars, first: int, last: int) -> Bool[Array, "car other"]:
    """Return whether the other reaches into a car's rows c + first to c + last, on the road."""
    c, front, back = _rows(cars)
    low = jnp.maximum(jnp.maximum(c + first, 0)[:, None], front[None])
    return low <= jnp.minimum(jnp.minimum(c + last, ROWS - 1)[:, None], back[None])


def _order(cars: Cars) -> Int[Array, "car"]:
    """Rank the cars, with no ties. The one ahead ranks lower, and owns a cell that two overlap."""
    return cars.y * len(cars.y) + jnp.arange(len(cars.y))


def _leader_speed(cars: Cars) -> Int[Array, "car"]:
    """Return the speed of each car's leader, or more than `FASTEST` if it has none."""
    order, base = _order(cars), FASTEST + 2
    leads = _holds(cars, -2, 5) & (cars.lane[:, None] == cars.lane[None])
    leads &= order[None] < order[:, None]
    # The speed rides in the last digit, so that one minimum finds both the leader and its speed.
    return jnp.where(leads, (order * base + cars.speed)[None], base * 10**7 - 1).min(axis=1) % base


def _drivers(cars: Cars, chance: Float[Array, "car"]) -> tuple[Int[Array, "car"], Array]:
    _, front, back = _rows(cars)
    order, nobody = _order(cars), 10**9
    on_last_row = jnp.where((front <= ROWS - 1) & (back >= ROWS - 1), order, nobody)
    owner = jnp.where(cars.lane[:, None] == cars.lane[None], on_last_row[None], nobody).min(axis=1)

    slow, side = cars.speed < cars.cruise, _among(chance, 0, 1)
    picks = slow & (cars.temper == PUSHY) & (owner != nobody) & (owner != order)
    picked = picks[:, None] & (side[:, None] == jnp.arange(2)[None])
    turns = (picked & (cars.rested >= 3)).any(axis=1)
    choice = jnp.select(
        [turns, slow, cars.speed > 100, cars.temper == CALM, cars.temper == PUSHY],
        [Action.left + side, Action.accelerate, Action.brake, Action.hold, Action.hold * side],
        _among(chance, Action.accelerate, Action.hold),
    )
    return choice, jnp.where(picked, 0, cars.rested + 1)
