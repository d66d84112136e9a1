"""Environments that cannot be saved, but can be played again to where they were."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Shaped

from rlcli.errors import UserError
from rlcli.games.batch import Rows, Steps
from rlcli.games.infos import as_text, from_text, is_plain
from rlcli.spaces.spec import Observation

# A batch that resets itself takes a seed only as a whole, which cuts its episodes short. That is
# done once its log has this many steps or numbers, and each row has played this many episodes.
LONG_LOG, LARGE_LOG, EPISODES_EACH = 10_000, 2**22, 10


class Seeded(NamedTuple):
    """An environment's last seed, and the step at which it got that."""

    seed: int
    step: int


class ActionLog:
    """Keeps each environment's last seed, the actions since, and what callbacks changed.

    So that the actions stay few, an episode gets a new seed, made from the last one, if `period`
    steps have passed since. A batch that resets itself has no such period.
    """

    def __init__(self, envs: Any, count: int, period: int | None) -> None:
        self.envs, self.period = envs, period
        self.seeded, self.now = [Seeded(0, 0)] * count, 0
        self.rewards = np.zeros(count)  # since each one's seed, to check a replay by
        self.episodes = np.zeros(count, int)  # since the seed of a batch that resets itself
        self.actions: list[np.ndarray] = []  # of all environments, back to the oldest seed
        self.calls: list[tuple[int, str]] = []  # each after so many steps, packed

    def reset(self, which: Rows, seeds: Sequence[int] | None = None) -> Observation:
        if self.period is None:
            self.episodes = self.episodes + which if seeds is None else 0 * self.episodes
        if seeds is None and self.period != 0:
            due = which & np.array(
                [self.now - x.step >= (self.period or math.inf) for x in self.seeded]
            )
            if (unseeded := which & ~due).any():
                observation = self.envs.reset(unseeded)
            if not (which := due).any():
                return observation
        rows = which.nonzero()[0].tolist()
        seeds = seeds or [_following(self.seeded[row].seed) for row in rows]
        for row, seed in zip(rows, seeds, strict=True):
            self.seeded[row], self.rewards[row] = Seeded(seed, self.now), 0
        return self.envs.reset(which, seeds)

    def step(self, actions: Shaped[np.ndarray, "env *action"], *which: Rows) -> Steps:
        steps = self.envs.step(actions, *which)
        self.actions.append(actions.copy())
        self.now += 1
        self.rewards += steps.reward
        return steps

    def set_attr(self, name: str, values: Any) -> None:
        if name.startswith("_") or not is_plain(values):
            raise UserError(
                f"`resume` could not repeat this set_attr of {name}.\nUse a name with no _ in "
                "front, and values made of numbers, text, arrays, lists, tuples, sets and dicts."
            )
        self.envs.set_attr(name, values)
        self._log_change([name, values])

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        answers, changes = zip(*self.envs.call(name, *args, **kwargs), strict=True)
        if any(each != [] for each in changes):
            self._log_change([None, changes])
        return answers

    def _log_change(self, change: list[Any]) -> None:
        self.calls.append((self.now, as_text(change)))

    def needs_seed(self) -> bool:
        """Return whether the log is so long that the whole batch should start afresh."""
        if self.period is not None or self.episodes.min() < EPISODES_EACH:
            return False
        return len(self.actions) >= min(LONG_LOG, LARGE_LOG / self.actions[0].size)

    def mark(self) -> None:
        """Drop the actions that no replay needs, and note the place to which `rewind` goes back."""
        if spare := len(self.actions) - (self.now - min(x.step for x in self.seeded)):
            self.actions = self.actions[spare:]
        self.marked = self.now, self.seeded[:], self.rewards.copy(), self.episodes

    def rewind(self) -> None:
        """Forget the steps since the mark. No game goes back, so only `snapshot` may follow."""
        del self.actions[len(self.actions) - (self.now - self.marked[0]) :]
        self.now, self.seeded, self.rewards, self.episodes = self.marked

    def snapshot(self) -> dict[str, Any]:
        self.mark()
        first = self.now - len(self.actions)
        return {
            "seeds": [each.seed for each in self.seeded],
            "ages": [self.now - each.step for each in self.seeded],
            "rewards": self.rewards.tolist(),
            "episodes": self.episodes.tolist(),
            "actions": as_text(np.array(self.actions)),
            "calls": [(step - first, packed) for step, packed in self.calls],
        }

    def restore(self, saved: Mapping[str, Any]) -> Observation | None:
        """Replay the actions. Each environment idles until its seed's turn, so all end together."""
        seeds, ages = np.array(saved["seeds"]), np.array(saved["ages"])
        actions, self.calls = from_text(saved["actions"]), list(map(tuple, saved["calls"]))
        waiting, repeated = self.calls[::-1], list[bool]()

        def call_until(step: int) -> None:
            while waiting and waiting[-1][0] <= step:
                repeated.append(self._repeat(*from_text(waiting.pop()[1])))

        every = np.ones(len(seeds), bool)
        if waiting and waiting[-1][0] < 0:  # an attribute may exist only after a reset
            self.envs.reset(every, seeds.tolist())
            call_until(-1)
        observation = self.reset(every, seeds.tolist())
        for step, row in enumerate(actions):
            call_until(step)
            # An emulator cannot stand idle, and comes to no harm by another episode's actions.
            playing = [ages >= len(actions) - step] if self.period == 0 else []
            steps = self.step(row, *playing)
            observation, seeded = steps.observation, ages == len(actions) - 1 - step
            if (ended := (steps.terminated | steps.truncated) & ~seeded).any():
                observation = self.envs.reset(ended)
            if seeded.any():
                observation = self.reset(seeded, seeds[seeded].tolist())
        call_until(len(actions))
        self.episodes = np.array(saved["episodes"])
        is_same = all(repeated) and self.rewards.tolist() == saved["rewards"]
        return observation if is_same else None

    def close(self) -> None:
        self.envs.close()

    def _repeat(self, name: str | None, values: Any) -> bool:
        """Set an attribute again or, with no name, what a call changed. Return whether it could."""
        try:
            if name is None:
                self.envs.patch([each or [] for each in values])
            elif not name.startswith("_"):
                self.envs.set_attr(name, values)
        except UserError:
            return False
        return name is not None or None not in values


def _following(seed: int) -> int:
    return int(np.random.SeedSequence(seed).generate_state(1)[0] >> 1)
