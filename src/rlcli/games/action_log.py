"""Environments that cannot be saved, but can be played again to where they were."""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Shaped

from rlcli.games.batch import Envs, Steps
from rlcli.spaces.spec import Observation


class ActionLog:
    """Keeps each environment's last seed, and the actions since.

    So that those stay few, an episode gets a new seed, made from the last one, if `period` steps
    have passed since.
    """

    def __init__(self, envs: Envs, count: int, period: int) -> None:
        self.envs, self.period = envs, period
        self.seeds, self.ages = np.zeros(count, int), np.zeros(count, int)
        self.rewards = np.zeros(count)  # summed since the seed, to check the replay by
        self.actions: deque[np.ndarray] = deque()  # of all environments, back to the oldest seed

    def reset(
        self, which: Bool[np.ndarray, "env"], seeds: Sequence[int] | None = None
    ) -> Observation:
        if seeds is None:
            unseeded, which = which & (self.ages < self.period), which & (self.ages >= self.period)
            if unseeded.any():
                observation = self.envs.reset(unseeded)
                if not which.any():
                    return observation
            seeds = [_following(seed) for seed in self.seeds[which].tolist()]
        self.seeds[which], self.ages[which], self.rewards[which] = seeds, 0, 0
        for _ in range(len(self.actions) - self.ages.max()):
            self.actions.popleft()
        return self.envs.reset(which, seeds)

    def step(self, actions: Shaped[np.ndarray, "env *action"]) -> Steps:
        steps = self.envs.step(actions)
        self.actions.append(np.array(actions))
        self.ages += 1
        self.rewards += steps.reward
        return steps

    def snapshot(self) -> dict[str, Any]:
        lists = {name: getattr(self, name).tolist() for name in ("seeds", "ages", "rewards")}
        return lists | {"actions": np.array(self.actions).tolist()}

    def restore(self, saved: Mapping[str, Any]) -> Observation | None:
        """Replay the actions. Each environment idles until its seed's turn, so all end together."""
        seeds, ages, actions = (np.array(saved[name]) for name in ("seeds", "ages", "actions"))
        actions = actions.astype(np.float32 if actions.dtype.kind == "f" else np.int32)
        observation = self.reset(np.ones(len(seeds), bool), seeds.tolist())
        for age, row in zip(range(len(actions) - 1, -1, -1), actions, strict=True):
            steps = self.step(row)
            observation, seeded = steps.observation, ages == age
            if (ended := (steps.terminated | steps.truncated) & ~seeded).any():
                observation = self.envs.reset(ended)
            if seeded.any():
                observation = self.reset(seeded, seeds[seeded].tolist())
        return observation if self.rewards.tolist() == saved["rewards"] else None

    def close(self) -> None:
        self.envs.close()


def _following(seed: int) -> int:
    return int(np.random.SeedSequence(seed).generate_state(1)[0] >> 1)
