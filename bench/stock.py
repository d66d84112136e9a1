"""A cheap simulator as a user brings it, alone and as a batch: a shop that orders its stock."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

DAYS, DELAY, PRICE, COST, STORAGE = 100, 3, 9.0, 5.0, 0.4
OBSERVATIONS, ORDERS = Box(0, np.inf, (DELAY + 2,)), Box(0, 250, (1,))


def usual_demand(day: int) -> float:
    return 120.0 if day % 7 > 4 else 70.0


class Shop(gymnasium.Env):
    """It sees its stock, the orders that are under way, and the weekday. Rewards are profits."""

    observation_space, action_space = OBSERVATIONS, ORDERS

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.day, self.goods = 0, [80.0] * (DELAY + 1)
        return np.array([*self.goods, 0], np.float32), {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict]:
        order, (stock, arriving, *later) = float(np.clip(action[0], 0, 250)), self.goods
        sold = min(stock + arriving, self.np_random.gamma(10, usual_demand(self.day) / 10))
        self.day, self.goods = self.day + 1, [stock + arriving - sold, *later, order]
        profit = PRICE * sold - COST * order - STORAGE * self.goods[0]
        observation = np.array([*self.goods, self.day % 7], np.float32)
        return observation, profit, False, self.day == DAYS, {}


def top_up(observation: np.ndarray, level: float = 420) -> np.ndarray:
    """A rule of thumb: order what brings the stock and the open orders up to a level."""
    return np.clip([level - observation[:-1].sum()], 0, 250)


class Shops(VectorEnv):
    """The same for many shops at once."""

    single_observation_space, single_action_space = OBSERVATIONS, ORDERS

    def __init__(self, num_envs: int) -> None:
        self.num_envs, self.metadata = num_envs, {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.observation_space = batch_space(OBSERVATIONS, num_envs)
        self.action_space = batch_space(ORDERS, num_envs)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.day, self.goods = 0, np.full((self.num_envs, DELAY + 1), 80.0)
        return self._observation(), {}

    def step(self, actions: np.ndarray) -> tuple[Any, Any, Any, Any, dict]:
        stock = self.goods[:, 0] + self.goods[:, 1]
        demand = self.np_random.gamma(10, usual_demand(self.day) / 10, self.num_envs)
        sold = np.minimum(stock, demand)
        self.day, self.goods = self.day + 1, np.c_[stock - sold, self.goods[:, 2:], actions]
        profit = PRICE * sold - COST * actions[:, 0] - STORAGE * self.goods[:, 0]
        over, observation, info = np.full(self.num_envs, self.day == DAYS), self._observation(), {}
        if over.all():
            info, observation = {"final_obs": observation}, self.reset()[0]
        return observation, profit, np.zeros_like(over), over, info

    def _observation(self) -> np.ndarray:
        return np.c_[self.goods, np.full(self.num_envs, self.day % 7)].astype(np.float32)
