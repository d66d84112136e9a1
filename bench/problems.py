"""Problems that no preset is named after: Gymnasium's under other names, and some of our own."""

from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.toy_text.taxi import TaxiEnv
from gymnasium.spaces import Box, Discrete

Step = tuple[Any, float, bool, bool, dict]


class TaxiWithNoMask(TaxiEnv):
    def reset(self, **arguments: Any) -> tuple[Any, dict]:
        return super().reset(**arguments)[0], {}

    def step(self, action: int) -> Step:
        return *super().step(action)[:4], {}


for number, name in enumerate([
    *("Pendulum-v1", "Acrobot-v1", "MountainCar-v0", "LunarLander-v3"),
    *("MountainCarContinuous-v0", "Taxi-v4", "FrozenLake8x8-v1", "Swimmer-v5"),
]):  # fmt: skip
    spec = replace(gymnasium.spec(name), id=f"Game{number}-v0", reward_threshold=None)
    spec.entry_point = TaxiWithNoMask if name == "Taxi-v4" else spec.entry_point
    gymnasium.registry[spec.id] = spec


class Problem(gymnasium.Env):
    """A subclass has `start`, `move` and `look`. An episode is cut off after its `steps`."""

    steps: int

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.time = 0
        self.start()
        return np.float32(self.look()), {}

    def step(self, action: Any) -> Step:
        self.time += 1
        reward, ended = self.move(action)
        return np.float32(self.look()), float(reward), bool(ended), self.time == self.steps, {}


class Rooms(Problem):
    """Sparse: only the far corner of three rooms pays."""

    observation_space, action_space, steps = Box(0, 16, (2,)), Discrete(4), 120

    def start(self) -> None:
        self.place = 0, int(self.np_random.integers(7))

    def move(self, action: int) -> tuple[float, bool]:
        x, y = self.place
        x, y = ((x + 1, y), (x - 1, y), (x, y + 1), (x, y - 1))[action]
        if 0 <= x <= 16 and 0 <= y <= 6 and {5: 5, 11: 1}.get(x, y) == y:
            self.place = x, y
        return self.place == (16, 6), self.place == (16, 6)

    def look(self) -> Any:
        return self.place


class Dam(Problem):
    """Long, in odd units: cubic metres by the billion, to sell when the seasonal price is high."""

    observation_space, action_space, steps = Box(-1, 2e9, (3,)), Box(0, 2e7, (1,)), 730

    def start(self) -> None:
        self.water, self.day = 5e8, int(self.np_random.integers(365))

    def move(self, action: np.ndarray) -> tuple[float, bool]:
        sold, self.day = min(float(action[0]), self.water), self.day + 1
        self.water = min(self.water - sold + self.np_random.exponential(5e6), 2e9)
        return sold * 0.03 * (1 + 0.8 * self.look()[1]), False

    def look(self) -> Any:
        angle = 2 * np.pi * self.day / 365
        return self.water, np.sin(angle), np.cos(angle)


class Adverts(Problem):
    """Noisy: show one of five adverts to each visitor. The right one is clicked 30% of the time."""

    observation_space, action_space, steps = Box(-np.inf, np.inf, (8,)), Discrete(5), 50

    def start(self) -> None:
        self.visitor = self.np_random.normal(size=8)

    def move(self, action: int) -> tuple[float, bool]:
        chance = 0.3 if action == self.visitor[:5].argmax() else 0.1
        self.start()
        return self.np_random.random() < chance, False

    def look(self) -> Any:
        return self.visitor


class Vault(Problem):
    """Sparse: fetch a key from one end of a hall, and open the vault at the other."""

    observation_space, action_space, steps = Box(0, 12, (3,)), Discrete(5), 200

    def start(self) -> None:
        self.place, self.has_key = self.np_random.integers(4, 9, size=2), False

    def move(self, action: int) -> tuple[float, bool]:
        self.place = np.clip(self.place + ((1, 0), (-1, 0), (0, 1), (0, -1), (0, 0))[action], 0, 12)
        self.has_key |= action == 4 and self.place.sum() <= 1
        opens = self.has_key and action == 4 and self.place.sum() >= 23
        return opens, opens

    def look(self) -> Any:
        return *self.place, self.has_key


class Boiler(Problem):
    """Long, in odd units: hold a pressure in pascals with a slow burner. Costs are tiny."""

    observation_space, action_space, steps = Box(-np.inf, np.inf, (3,)), Box(0, 5e4, (1,)), 1_000

    def start(self) -> None:
        self.pressure, self.heat, self.load = self.np_random.uniform(4.5e5, 5.5e5), 2e4, 2e4

    def move(self, action: np.ndarray) -> tuple[float, bool]:
        self.heat += 0.1 * (float(action[0]) - self.heat)
        self.load += 0.01 * (2e4 - self.load) + self.np_random.normal(0, 700)
        self.pressure += 0.1 * (self.heat - self.load) - 0.002 * (self.pressure - 5e5)
        return -1e-10 * abs(self.pressure - 5e5), False

    def look(self) -> Any:
        return self.pressure, self.heat, self.load


class Putt(Problem):
    """Sparse and noisy: in gusts of wind, bring a ball to rest at a hole. Pushing costs."""

    observation_space, action_space, steps = Box(-np.inf, np.inf, (4,)), Box(-1, 1, (2,)), 100

    def start(self) -> None:
        angle = self.np_random.uniform(0, 2 * np.pi)
        self.place, self.speed = np.array([np.cos(angle), np.sin(angle)]), np.zeros(2)

    def move(self, action: np.ndarray) -> tuple[float, bool]:
        self.speed = 0.9 * self.speed + 0.01 * action + self.np_random.normal(0, 0.003, 2)
        self.place = np.clip(self.place + self.speed, -1.5, 1.5)
        is_in = np.hypot(*self.place) < 0.12 and np.hypot(*self.speed) < 0.04
        return is_in - 0.001 * action @ action, is_in

    def look(self) -> Any:
        return *self.place, *self.speed
