"""Small goal games. `stored/format-2-hindsight.zip` names the first three."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

import rlcli

CELLS, LIMIT = 6, 12
GOALS = Dict(achieved_goal=Box(0, CELLS - 1, (1,)), desired_goal=Box(0, CELLS - 1, (1,)))


class Corridor(gymnasium.Env):
    """Step left, stay or step right. The goal's cell pays 1, and only a time limit ends it."""

    observation_space, action_space = GOALS, Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell, self.goal = self.np_random.permutation(CELLS)[:2].astype("f")[:, None]
        self.steps = 0
        return self.seen(), {}

    def step(self, action):
        self.cell = np.clip(self.cell + self.move(action), 0, CELLS - 1).astype("f")
        self.steps, info = self.steps + 1, self.info(action)
        (reward,) = self.compute_reward(self.cell[None], self.goal[None], [info])
        return self.seen(), reward, self.ends(info), self.steps == LIMIT, info

    def seen(self):
        return {"achieved_goal": self.cell, "desired_goal": self.goal}

    def move(self, action):
        return action - 1

    def info(self, action):
        return {}

    def ends(self, info):
        return False

    def compute_reward(self, achieved_goal, desired_goal, info):
        return 1.0 * (achieved_goal == desired_goal).all(axis=-1)


class Fare(Corridor):
    """A step to the right costs 3, which only `info` tells, and only from the eleventh step on."""

    def info(self, action):
        return {"bill": {"fares": np.array([1, 2])}} if action == 2 and self.steps > 10 else {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        fares = [each["bill"]["fares"].sum() if "bill" in each else 0 for each in info]
        return super().compute_reward(achieved_goal, desired_goal, info) - fares


class JaxCorridor(rlcli.JaxGame):
    observation_space, action_space, max_steps = GOALS, Discrete(3), LIMIT

    def reset(self, key):
        cell, goal = jax.random.permutation(key, CELLS)[:2, None].astype(float)
        return {"cell": cell, "goal": goal, "right": False}

    def step(self, state, action, key):
        cell = jnp.clip(state["cell"] + action - 1, 0, CELLS - 1)
        state = state | {"cell": cell, "right": action == 2}
        goals = cell, state["goal"], self.metrics(state)
        return state, self.compute_reward(*goals), self.ends(*goals)

    def observe(self, state):
        return {"achieved_goal": state["cell"], "desired_goal": state["goal"]}

    def metrics(self, state):
        return {"right": state["right"]}

    def ends(self, achieved_goal, desired_goal, info):
        return False

    def compute_reward(self, achieved_goal, desired_goal, info):
        return 1.0 * (achieved_goal == desired_goal).all(axis=-1)
