"""Environments that cannot be saved, but can be played again to where they were."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int, Shaped

from rlcli.errors import UserError
from rlcli.games.batch import Rows, Steps
from rlcli.games.infos import as_text, from_text, is_plain
from rlcli.spaces.spec import Observation

# A batch that resets itself takes a seed only as a whole, which cuts its episodes short. That is
# done once its log has this many steps or numbers, and each row has played this many episodes.
LONG_LOG, LARGE_LOG, EPISODES_EACH = 10_000, 2**22, 10


class Seeded(NamedTuple):
    """Each environment's last seed, and its steps, rewards and episodes since."""

    seeds: Int[np.ndarray, "env"]
    ages: Int[np.ndarray, "env"]
    rewards: Float[np.ndarray, "env"]  # to check a replay by
    episodes: Int[np.ndarray, "env"]


class ActionLog:
    """Keeps each environment's last seed, the actions since, and every call of a callback's.

    So that the actions stay few, an episode gets a new seed, made from the last one, if `period`
    steps have passed since. A batch that resets itself has no such period.
    """

    def __init__(self, envs: Any, count: int, period: int | None) -> None:
        self.envs, self.period = envs, period
        zeros = np.zeros(count, int)
        self.since = Seeded(zeros, zeros, np.zeros(count), zeros)
        self.actions: list[np.ndarray] = []  # of all environments, back to the oldest seed
        self.dropped = 0  # the steps before those
        self.calls: list[tuple[int, str]] = []  # each after so many steps, packed

    def reset(self, which: Rows, seeds: Sequence[int] | None = None) -> Observation:
        since = self.since
        if seeds is None:
            if self.period is None:
                self.since = since._replace(episodes=since.episodes + which)
                return self.envs.reset(which)
            unseeded, which = (
                which & (since.ages < self.period),
                which & (since.ages >= self.period),
            )
            if unseeded.any():
                observation = self.envs.reset(unseeded)
                if not which.any():
                    return observation
            seeds = [_following(seed) for seed in since.seeds[which].tolist()]
        self.since = Seeded(*(np.where(which, 0, each) for each in since))
        self.since.seeds[which] = seeds
        return self.envs.reset(which, seeds)

    def step(self, actions: Shaped[np.ndarray, "env *action"]) -> Steps:
        return self._logged(actions, self.envs.step(actions))

    def _logged(self, actions: np.ndarray, steps: Steps) -> Steps:
        seeds, ages, rewards, episodes = self.since
        self.actions.append(np.array(actions))
        self.since = Seeded(seeds, ages + 1, rewards + steps.reward, episodes)
        return steps

    def access(self, method: str, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """Use the environments' `call` or `set_attr`, and keep that for a replay."""
        if name.startswith("_") or not is_plain([args, kwargs]):
            raise UserError(
                f"`resume` could not repeat this {method} of {name}.\nUse a name with no _ in "
                "front, and values made of numbers, text, arrays, lists, tuples, sets and dicts."
            )
        packed = as_text([method, name, args, kwargs])
        answer = self._apply(packed)
        self.calls.append((self.dropped + len(self.actions), packed))
        return answer

    def needs_seed(self) -> bool:
        """Return whether the log is so long that the whole batch should start afresh."""
        if self.period is not None or self.since.episodes.min() < EPISODES_EACH:
            return False
        return len(self.actions) >= min(LONG_LOG, LARGE_LOG / self.actions[0].size)

    def mark(self) -> None:
        """Drop the actions that no replay needs, and note the place to which `rewind` goes back."""
        if spare := len(self.actions) - int(self.since.ages.max()):
            self.actions, self.dropped = self.actions[spare:], self.dropped + spare
        self.marked = self.since, len(self.actions)

    def rewind(self) -> None:
        """Forget the steps since the mark. No game goes back, so only `snapshot` may follow."""
        self.since, self.actions = self.marked[0], self.actions[: self.marked[1]]

    def snapshot(self) -> dict[str, Any]:
        self.mark()
        lists = {name: each.tolist() for name, each in self.since._asdict().items()}
        calls = [(step - self.dropped, packed) for step, packed in self.calls]
        return lists | {"actions": as_text(np.array(self.actions)), "calls": calls}

    def restore(self, saved: Mapping[str, Any]) -> Observation | None:
        """Replay the actions. Each environment idles until its seed's turn, so all end together."""
        seeds, ages = np.array(saved["seeds"]), np.array(saved["ages"])
        actions, self.calls = from_text(saved["actions"]), list(map(tuple, saved["calls"]))
        waiting = self.calls[::-1]

        def call_until(step: int) -> None:
            while waiting and waiting[-1][0] <= step:
                self._apply(waiting.pop()[1])

        call_until(-1)
        observation = self.reset(np.ones(len(seeds), bool), seeds.tolist())
        for step, row in enumerate(actions):
            call_until(step)
            # An emulator cannot stand idle, and comes to no harm by another episode's actions.
            playing = [ages >= len(actions) - step] if self.period == 0 else []
            steps = self._logged(row, self.envs.step(row, *playing))
            observation, seeded = steps.observation, ages == len(actions) - 1 - step
            if (ended := (steps.terminated | steps.truncated) & ~seeded).any():
                observation = self.envs.reset(ended)
            if seeded.any():
                observation = self.reset(seeded, seeds[seeded].tolist())
        call_until(len(actions))
        self.since = self.since._replace(episodes=np.array(saved["episodes"]))
        return observation if self.since.rewards.tolist() == saved["rewards"] else None

    def close(self) -> None:
        self.envs.close()

    def _apply(self, packed: str) -> Any:
        method, name, args, kwargs = from_text(packed)
        if name.startswith("_"):
            raise UserError(f"The run's state names {name}, and rlcli uses no private name.")
        function = self.envs.set_attr if method == "set_attr" else self.envs.call
        return function(name, *args, **kwargs)


def _following(seed: int) -> int:
    return int(np.random.SeedSequence(seed).generate_state(1)[0] >> 1)
