"""Cases whose first updates a release recorded, and the fixed rollouts that they learn from."""

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

ROLLOUTS, TIME, ENVS = 4, 6, 3
VECTOR, PIXELS = Box(-9, 9, (3,)), Box(0, 255, (12, 12, 2), np.uint8)
MIXED = Dict(camera=PIXELS, place=Discrete(4), speed=VECTOR)
CHOICE, FORCE = Discrete(3), Box(-2, 2, (2,))

COMMON = {
    **{"game": "Recorded", "steps": 200, "envs": ENVS, "rollout_steps": TIME, "hidden": [5]},
    **{"gamma": 0.9, "learning_rate": 0.01, "learning_rate_decay": 0.5, "optimiser_epsilon": 1e-3},
}
SCALED = {"reward": "normalise", "normalise_input": True, "max_gradient_norm": 0.5}
SEEN = {"convolutions": ["3x4x4/4"], "centre_steps": 20, "input_gain": 2, "branch": [4]}
REPLAY = {"warmup_steps": 12, "replay_size": 150, "batch_size": 8, "target_steps": 10}
EPISODES = {"update_episodes": 3, "episode_steps": 5, "standardise": True}
CASES = {  # the agent, its spaces, and its settings
    "dqn": ("dqn", VECTOR, CHOICE, REPLAY | {"double": False, "dueling": False, "reward": "clip"}),
    "dddqn": (
        *("dddqn", MIXED, CHOICE),
        REPLAY | SEEN | {"n_step": 3, "priority_exponent": 0.6, "tau": 0.5, "average_steps": 30},
    ),
    "a2c": ("a2c", MIXED, CHOICE, SCALED | SEEN | {"shared": True, "entropy_weight": 0.1}),
    "a2c-monte-carlo": ("a2c", VECTOR, FORCE, EPISODES | {"returns": "monte-carlo"}),
    "a3c": ("a3c", VECTOR, CHOICE, {"optimiser": "rmsprop", "learning_rate_spread": 4}),
    "a3c-lstm": ("a3c", VECTOR, CHOICE, SCALED | {"network": "lstm", "lstm_size": 4}),
    "pg": ("pg", VECTOR, CHOICE, EPISODES | {"epsilon": 0.2, "sum_losses": True}),
    "pg-baseline": ("pg", VECTOR, CHOICE, EPISODES | {"baseline": True, "reward": "scale"}),
    "ppo": ("ppo", VECTOR, CHOICE, {"batch_size": 18, "update_epochs": 3, "clip_decay": 1}),
    "ppo-continuous": (
        *("ppo", VECTOR, FORCE),
        SCALED | {"batch_size": 4, "update_epochs": 2, "standardise": True, "initial_std": 0.5},
    ),
}


def rollouts(observation_space, action_space):
    """Each as a dict of [time, env] arrays, with every kind of ending."""
    random = np.random.RandomState(0)  # whose numbers NumPy never changes

    def observations(space):
        shape = (ROLLOUTS * TIME + 1, ENVS, 1, *(space.shape or ()))
        if isinstance(space, Discrete):
            return random.randint(space.n, size=shape).astype("i4")
        return random.uniform(space.low, space.high, shape).astype(space.dtype)

    nested = isinstance(observation_space, Dict)
    spaces = dict(observation_space.items()) if nested else {"": observation_space}
    seen, last = ({key: observations(space) for key, space in spaces.items()} for _ in range(2))
    for first in range(0, ROLLOUTS * TIME, TIME):
        ending = random.choice(["", "terminated", "truncated", "life"], (TIME, ENVS), p=SHARES)
        done = np.isin(ending, ["terminated", "truncated"])
        now = {key: x[first : first + TIME] for key, x in seen.items()}
        after = {key: x[first + 1 : first + TIME + 1].copy() for key, x in seen.items()}
        for key, x in after.items():
            x[done] = last[key][first : first + TIME][done]
        yield {
            "observation": now if nested else now[""],
            "next_observation": after if nested else after[""],
            "action": random.randint(action_space.n, size=(TIME, ENVS)).astype("i4")
            if isinstance(action_space, Discrete)
            else random.normal(size=(TIME, ENVS, 2)).astype("f"),
            "reward": random.normal(1, 2, (TIME, ENVS)).astype("f"),
            "ending": ending,
        }


SHARES = [0.7, 0.1, 0.1, 0.1]
