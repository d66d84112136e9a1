"""One seed's figures, gathered into events."""

import math
from time import perf_counter

import jax
import numpy as np

from rlcli.errors import diverged
from rlcli.training.engine import Played, Report
from rlcli.training.episodes import Episode
from rlcli.training.events import Epoch, Progress
from rlcli.training.plan import Plan
from rlcli.training.validation import Validation
from rlcli.training.weights import named


class Tally:
    value: float
    actions: np.ndarray

    def __init__(self, plan: Plan, start: float) -> None:
        self.plan, self.start = plan, start
        self.step, self.episode_count, self.best_score, self.reached = 0, 0, -math.inf, False
        self._begin_epoch()

    def add(self, step: int, played: Played) -> Progress:
        self.step, self.value = step, self.value + played.value
        self.episodes += [episode for _, episode in played.episodes]
        self.actions += played.actions
        return Progress(step, played.episodes)

    def epoch(
        self, number: int, report: Report, validation: Validation | None, seconds: float
    ) -> Epoch:
        """End an epoch whose training took `seconds`."""
        weights = named(jax.device_get(report.policy))
        for name, array in weights.items():
            if not np.isfinite(array).all():
                raise diverged(name, self.step)
        self.reached = validation is not None and validation.reached
        # Until a policy has a score, the newest is the best that is known.
        score = validation.score if validation else -math.inf
        best, self.best_score = (
            self.reached or score >= self.best_score,
            max(score, self.best_score),
        )
        self.episode_count += len(self.episodes)
        steps, epsilon = self.step - self.first_step, self.plan.agent.epsilon(self.step)
        shares = zip(self.plan.game.action_names, self.actions / steps, strict=True)
        epoch = Epoch(
            number=number,
            step=self.step,
            episode_count=self.episode_count,
            episodes=self.episodes,
            value=self.value / steps,
            epsilon=None if epsilon is None else round(float(epsilon), 6),
            loss=report.loss,
            action_shares=dict(shares) if self.actions.any() else {},
            steps_per_second=steps / seconds,
            seconds=perf_counter() - self.start,
            validation=validation,
            weights=weights,
            best=best,
        )
        self._begin_epoch()
        return epoch

    def _begin_epoch(self) -> None:
        self.first_step, self.value = self.step, 0.0
        self.episodes: list[Episode] = []
        self.actions = np.zeros(len(self.plan.game.action_names))
