"""Games of a few steps with a known best score, and policies for them."""

import time

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete


class Copy(gymnasium.Env):
    """Copy a number for five steps, in any units. Each miss costs its size."""

    def __init__(self, pay=1.0, see=1.0, reach=1.0, discrete=False, pause=0.0):
        self.pay, self.see, self.reach, self.pause = pay, see, reach, pause
        self.observation_space = Box(-see, see, (1,))
        self.action_space = Discrete(3) if discrete else Box(-reach, reach, (1,))

    def look(self):
        self.target = self.np_random.uniform(-1, 1)
        return np.float32([self.target * self.see])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.look(), {}

    def step(self, action):
        time.sleep(self.pause) if self.pause else None
        given = action - 1 if np.ndim(action) == 0 else float(action[0]) / self.reach
        miss, self.time = abs(given - self.target), self.time + 1
        return self.look(), -self.pay * miss, self.time == 5, False, {}


class Luck(Copy):
    """Its rewards follow from the seed and from the actions, and favour none of them."""

    def step(self, action):
        seen, _, *rest = super().step(action)
        return seen, self.pay * self.np_random.normal(size=3)[action], *rest


class Corridor(gymnasium.Env):
    """Only its far end pays, which fresh random steps reach once in a million episodes."""

    observation_space, action_space = Box(0, 24, (1,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        self.place, self.time = max(self.place + 2 * int(action) - 1, 0), self.time + 1
        there = self.place == 24
        return np.float32([self.place]), float(there), there, self.time == 30, {}


def copying(observation, short_by=0.0):
    return observation * (1 - short_by)
