"""A user's game, wrapper, torso and callback, for the tests of experiments. Each test copies it."""

import flax.linen as nn
import gymnasium
import numpy as np


class Lamp(gymnasium.Env):
    """Each of four steps pays its action, and the lamp's column shows the step."""

    observation_space = gymnasium.spaces.Box(0, 255, (8, 10, 3), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, pay=1):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at = 0
        return self.picture(), {}

    def step(self, action):
        self.at += 1
        return self.picture(), float(action * self.pay), self.at == 4, False, {}

    def picture(self):
        picture = np.zeros((8, 10, 3), np.uint8)
        picture[:, self.at] = 255
        return picture


class Bonus(gymnasium.RewardWrapper):
    def __init__(self, env, bonus):
        super().__init__(env)
        self.bonus = bonus

    def reward(self, reward):
        return reward + self.bonus


class Net(nn.Module):
    filters: int = 2

    @nn.compact
    def __call__(self, x, train):
        x = nn.Conv(self.filters, (3, 3), padding="VALID")(x)
        x = nn.relu(nn.BatchNorm(use_running_average=not train)(x))
        return x.reshape(len(x), -1)


def make_lamp(pay=1):
    return Lamp(pay)


def stop(epoch):
    return True
