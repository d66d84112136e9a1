"""The loop that plays environments from Python: for training, evaluation and checks alike."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from rlcli import rl
from rlcli.games.batch import Envs, Rows, Steps
from rlcli.rollout.episodes import Episode
from rlcli.system.process import stepped

# From observations and carries, with the seed and the step of each row, to a decision.
Decide = Callable[[rl.Observation, rl.Carry, Any, Any], rl.Decision]


class UnderWay(NamedTuple):
    """The episodes that have not ended."""

    observation: rl.Observation
    carry: rl.Carry
    score: Float[np.ndarray, "env"]
    length: Int[np.ndarray, "env"]


class Collected(NamedTuple):
    """A rollout, with each episode that ended in it after so many of its steps."""

    rollout: rl.Rollout
    episodes: list[tuple[int, Episode]]
    steps: list[Steps]  # as the batch gave them
    values: Float[np.ndarray, "time env"]  # of each state, by the agent


class Turn(NamedTuple):
    """A step of evaluation. `numbers` are those of the rows' episodes, or -1 where none counts."""

    before: UnderWay
    decision: rl.Decision
    steps: Steps
    numbers: Int[np.ndarray, "env"]
    over: Rows


class HostLoop:
    """A batch of `rows` environments with its episodes. `carry` is that of their first step."""

    def __init__(self, envs: Envs, spec: rl.EnvSpec, rows: int, carry: rl.Carry = ()) -> None:
        self.envs: Any = envs
        self.all, self.first_carry = np.ones(rows, bool), jax.device_get(carry)
        self.is_recurrent = bool(jax.tree.leaves(carry))
        blank = spec.zero_observation(rows, xp=np)
        self.now = UnderWay(blank, self.first_carry, np.zeros(rows), np.zeros(rows, int))

    def reset(self, which: Rows, seeds: Sequence[int] | None = None) -> None:
        score, length = np.where(which, 0.0, self.now.score), self.now.length * ~which
        observation = self.envs.reset(which, seeds)
        self.now = UnderWay(observation, self._cleared(self.now.carry, which), score, length)

    def step(self, decision: rl.Decision, *which: Rows) -> tuple[rl.Rollout, Steps]:
        """Take a step in each row, or in those of `which`. Return it as a row of a rollout.

        A row that is not valid counts for nothing, and is an episode of its own to an agent.
        """
        before, action = self.now, np.asarray(decision.action)
        steps: Steps = self.envs.step(action, *which)
        stepped.set()
        carry, truncated = decision.carry, steps.truncated > steps.terminated
        discount, taken = steps.discount, 1 if steps.valid is None else steps.valid
        if steps.valid is not None:
            carry, truncated = self._cleared(carry, ~steps.valid), truncated | ~steps.valid
            discount = discount * steps.valid
        self.now = UnderWay(
            steps.observation, carry, before.score + steps.score, before.length + taken
        )
        outcome = steps.reward.astype(np.float32), steps.terminated, truncated, discount
        row: Any = before.observation, action, *outcome, steps.observation, before.carry
        row += None, steps.valid, decision.extras, steps.moves
        return rl.Rollout(*row), steps

    def collect(
        self, decide: Callable[[rl.Observation, rl.Carry, int], rl.Decision], time: int
    ) -> Collected:
        """Play `time` steps of every row. `decide` is told how many valid ones have been taken."""
        rows, each_step, values, episodes, taken = [], [], [], list[tuple[int, Episode]](), 0
        for _ in range(time):
            decision = decide(self.now.observation, self.now.carry, taken)
            row, steps = self.step(decision)
            rows.append(row)
            each_step.append(steps)
            values.append(decision.value)
            taken += len(self.all) if steps.valid is None else int(steps.valid.sum())
            if ended := (done := steps.terminated | steps.truncated).nonzero()[0].tolist():
                episodes += [(taken, self.episode(row, steps)) for row in ended]
                self.reset(done)
        rollout = jax.tree.map(lambda *column: np.array(column), *rows)
        return Collected(rollout, episodes, each_step, np.array(values))

    def play_each(
        self, decide: Decide, jobs: Iterator[tuple[int, int]], max_steps: int, most: int
    ) -> Iterator[Turn]:
        """Play each numbered seed to its end, on whichever of the first `most` rows is free."""
        numbers, seeds = np.full(len(self.all), -1), np.zeros(len(self.all), np.uint32)
        while True:
            for row, job in zip(np.flatnonzero(numbers[:most] < 0), jobs, strict=False):
                numbers[row], seeds[row] = job
                self.reset(np.arange(len(numbers)) == row, [job[1]])
            if not (playing := numbers >= 0).any():
                return
            lengths = self.now.length.astype(np.int32)
            yield (turn := self._turn(decide, seeds.copy(), lengths, numbers, max_steps, playing))
            numbers = np.where(turn.over, -1, numbers)

    def play_together(self, decide: Decide, seeds: Sequence[int], max_steps: int) -> Iterator[Turn]:
        """Play an episode for each seed on a batch that resets itself. Only the first seeds it.

        The rows take the episodes in turn, so that one with short episodes does not play more.
        """
        rows, stuck = len(self.all), self.all  # in an episode that was cut off, or in none yet
        numbers, row_seeds = np.arange(rows), np.random.SeedSequence(seeds[0]).generate_state(rows)
        for step in count():
            if not (wanted := numbers < len(seeds)).any():
                return
            if stuck[wanted].all():
                self.reset(self.all, [seeds[numbers[wanted].min()]] * rows)
                stuck = ~self.all
            playing, steps = np.where(wanted & ~stuck, numbers, -1), np.full(rows, step, np.int32)
            yield (turn := self._turn(decide, row_seeds, steps, playing, max_steps))
            done = turn.steps.terminated | turn.steps.truncated
            numbers, stuck = numbers + rows * turn.over, (stuck | turn.over) & ~done
            if done.any():
                self.reset(done)

    def episode(self, row: Any, steps: Steps, *, over: bool = True) -> Episode:
        """Return a row's episode, as it stands after these `steps`."""
        metrics = ((name, values[row]) for name, values in steps.metrics.items())
        truncated = over and not steps.terminated[row]
        return Episode.of(self.now.score[row], self.now.length[row], truncated, metrics)

    def _turn(
        self, decide: Decide, seeds: Any, times: Any, numbers: Any, max_steps: int, *which: Rows
    ) -> Turn:
        before = self.now
        decision = decide(before.observation, before.carry, seeds, times)
        _, steps = self.step(decision, *which)
        numbers = numbers if steps.valid is None else np.where(steps.valid, numbers, -1)
        over = steps.terminated | steps.truncated | (self.now.length == max_steps)
        return Turn(before, decision, steps, numbers, over & (numbers >= 0))

    def _cleared(self, carry: rl.Carry, which: Rows) -> rl.Carry:
        if not self.is_recurrent:
            return carry
        return jax.tree.map(
            lambda new, old: np.where(which, new.T, old.T).T, self.first_carry, carry
        )
