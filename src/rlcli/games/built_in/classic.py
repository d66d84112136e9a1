"""Four problems of classic control, step for step as Gymnasium's, in 32-bit floats."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from rlcli.games.jax_game import JaxGame

Outcome = tuple[Array, ArrayLike, ArrayLike]


def _within(*bounds: float) -> Box[Any]:
    return Box(-np.float32(bounds), np.float32(bounds))  # type: ignore[arg-type]


def _wrapped(angle: Array) -> Array:
    return (angle + jnp.pi) % (2 * jnp.pi) - jnp.pi


class CartPole(JaxGame):
    """Barto, Sutton and Anderson (1983). The state is x, its speed, the angle and its speed."""

    MASS, POLE_MASS, HALF_POLE, PUSH, GRAVITY, SECONDS = 1.1, 0.1, 0.5, 10.0, 9.8, 0.02
    EDGE, FALLEN = 2.4, np.radians(12).item()
    observation_space, action_space = _within(2 * EDGE, np.inf, 2 * FALLEN, np.inf), Discrete(2)

    def reset(self, key: PRNGKeyArray) -> Array:
        return jax.random.uniform(key, (4,), minval=-0.05, maxval=0.05)

    def step(self, state: Array, action: Array, key: PRNGKeyArray) -> Outcome:
        _, speed, angle, spin = state
        sin, cos, lever = jnp.sin(angle), jnp.cos(angle), self.POLE_MASS * self.HALF_POLE
        push = (self.PUSH * (2 * action - 1) + lever * spin**2 * sin) / self.MASS
        inertia = self.HALF_POLE * (4 / 3 - self.POLE_MASS * cos**2 / self.MASS)
        twist = (self.GRAVITY * sin - cos * push) / inertia
        state += self.SECONDS * jnp.array(
            [speed, push - lever * twist * cos / self.MASS, spin, twist]
        )
        return state, 1, (abs(state[0]) > self.EDGE) | (abs(state[2]) > self.FALLEN)

    def observe(self, state: Array) -> Array:
        return state


class Acrobot(JaxGame):
    """Sutton (1996), with links of unit mass, length and inertia. Two angles, then their speeds."""

    GRAVITY, SECONDS, FASTEST = 9.8, 0.2, np.pi * np.array([4, 9])
    observation_space, action_space = _within(1, 1, 1, 1, *FASTEST), Discrete(3)

    def reset(self, key: PRNGKeyArray) -> Array:
        return jax.random.uniform(key, (4,), minval=-0.1, maxval=0.1)

    def step(self, state: Array, action: Array, key: PRNGKeyArray) -> Outcome:
        slope, change = jnp.zeros(4), jnp.zeros(4)
        for reach, weight in ((0, 1), (0.5, 2), (0.5, 2), (1, 1)):  # Runge-Kutta
            slope = self._slope(state + reach * self.SECONDS * slope, torque=action - 1)
            change += weight / 6 * self.SECONDS * slope
        angles, speeds = jnp.split(state + change, 2)
        state = jnp.concatenate([_wrapped(angles), jnp.clip(speeds, -self.FASTEST, self.FASTEST)])
        is_up = -jnp.cos(state[0]) - jnp.cos(state[0] + state[1]) > 1
        return state, is_up - 1.0, is_up

    def observe(self, state: Array) -> Array:
        upper, lower, *speeds = state
        return jnp.array([jnp.cos(upper), jnp.sin(upper), jnp.cos(lower), jnp.sin(lower), *speeds])

    def _slope(self, state: Array, torque: Array) -> Array:
        upper, lower, upper_speed, lower_speed = state
        whole, coupled, bend = 3.5 + jnp.cos(lower), 1.25 + jnp.cos(lower) / 2, jnp.sin(lower) / 2
        on_lower = self.GRAVITY / 2 * jnp.sin(upper + lower)
        on_upper = on_lower + 1.5 * self.GRAVITY * jnp.sin(upper)
        on_upper -= bend * lower_speed * (lower_speed + 2 * upper_speed)
        drive = torque + coupled / whole * on_upper - bend * upper_speed**2 - on_lower
        lower_twist = drive / (1.25 - coupled**2 / whole)
        upper_twist = -(coupled * lower_twist + on_upper) / whole
        return jnp.array([upper_speed, lower_speed, upper_twist, lower_twist])


class MountainCar(JaxGame):
    """Moore (1990). The state is the place and the speed."""

    LEFT, RIGHT, GOAL, FASTEST = -1.2, 0.6, 0.5, 0.07
    observation_space = Box(np.float32([LEFT, -FASTEST]), np.float32([RIGHT, FASTEST]))  # type: ignore[arg-type]
    action_space = Discrete(3)

    def reset(self, key: PRNGKeyArray) -> Array:
        return jnp.array([jax.random.uniform(key, minval=-0.6, maxval=-0.4), 0])

    def step(self, state: Array, action: Array, key: PRNGKeyArray) -> Outcome:
        place, speed = state
        speed += 0.001 * (action - 1) - 0.0025 * jnp.cos(3 * place)
        speed = jnp.clip(speed, -self.FASTEST, self.FASTEST)
        place = jnp.clip(place + speed, self.LEFT, self.RIGHT)
        speed = jnp.where((place == self.LEFT) & (speed < 0), 0, speed)
        return jnp.array([place, speed]), -1, (place >= self.GOAL) & (speed >= 0)

    def observe(self, state: Array) -> Array:
        return state


class Pendulum(JaxGame):
    """A rod of unit mass and length. The state is its angle from upright, and its speed."""

    GRAVITY, SECONDS, FASTEST = 10.0, 0.05, 8
    observation_space, action_space = _within(1, 1, FASTEST), _within(2)

    def reset(self, key: PRNGKeyArray) -> Array:
        return jax.random.uniform(key, (2,), minval=-1, maxval=1) * jnp.array([jnp.pi, 1])

    def step(self, state: Array, action: Array, key: PRNGKeyArray) -> Outcome:
        (angle, speed), torque = state, action[0]
        cost = _wrapped(angle) ** 2 + 0.1 * speed**2 + 0.001 * torque**2
        speed += self.SECONDS * (1.5 * self.GRAVITY * jnp.sin(angle) + 3 * torque)
        speed = jnp.clip(speed, -self.FASTEST, self.FASTEST)
        return jnp.array([angle + self.SECONDS * speed, speed]), -cost, False

    def observe(self, state: Array) -> Array:
        return jnp.array([jnp.cos(state[0]), jnp.sin(state[0]), state[1]])


PORTS: dict[str, type[JaxGame]] = {
    "CartPole-v1": CartPole,
    "Acrobot-v1": Acrobot,
    "MountainCar-v0": MountainCar,
    "Pendulum-v1": Pendulum,
}
