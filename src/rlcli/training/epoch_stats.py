"""One seed's figures, gathered into events."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import numpy as np

from rlcli.errors import diverged
from rlcli.evaluation.episodes import Episode
from rlcli.runs.weights import named
from rlcli.training.engine import Played, Report
from rlcli.training.events import Epoch, Progress, Ready
from rlcli.training.plan import Plan
from rlcli.training.validation import Validation


@dataclass
class EpochStats:
    """Its fields are plain data, which the run's state stores under their names."""

    step: int = 0
    # As the last epoch ended:
    first_step: int = 0
    epochs: int = 0
    episode_count: int = 0
    updates: int = 0
    loss: float = 0
    best_score: float | None = None
    reached: bool = False
    # Since then:
    seconds: float = 0
    value: float = 0
    actions: list[int] = field(default_factory=list)
    episodes: list[Episode] = field(default_factory=list)

    @classmethod
    def of(cls, fields: Mapping[str, Any]) -> Self:
        return cls(**{**fields, "episodes": [Episode(*each) for each in fields["episodes"]]})

    def ready(self, run_seconds: float, exact: bool) -> Ready:
        episodes = self.episode_count + len(self.episodes)
        return Ready(self.step, run_seconds, self.epochs, episodes, self.best_score, exact)

    def add(self, step: int, played: Played, seconds: float) -> Progress:
        self.step = step
        self.value += played.value
        self.seconds += seconds
        self.episodes += [episode for _, episode in played.episodes]
        self.actions = np.add(self.actions or 0, played.actions).tolist()
        return Progress(step, played.episodes)

    def epoch(
        self, plan: Plan, report: Report, validation: Validation | None, run_seconds: float
    ) -> Epoch:
        weights = named(jax.device_get(report.policy))
        for name, array in weights.items():
            if not np.isfinite(array).all():
                raise diverged(name, self.step)
        self.reached = validation is not None and validation.reached
        best = self.best_score is None  # until a policy has a score, the newest is the best known
        if validation and (self.best_score is None or validation.score >= self.best_score):
            best, self.best_score = True, validation.score
        self.epochs, self.episode_count = self.epochs + 1, self.episode_count + len(self.episodes)
        steps, updates = self.step - self.first_step, report.updates - self.updates
        shares = zip(plan.game.action_names, np.divide(self.actions, steps), strict=True)
        epsilon = plan.agent.epsilon(self.step)
        epoch = Epoch(
            number=self.epochs,
            step=self.step,
            episode_count=self.episode_count,
            episodes=self.episodes,
            value=self.value / steps,
            epsilon=None if epsilon is None else round(float(epsilon), 6),
            loss=(report.loss - self.loss) / updates if updates else None,
            action_shares=dict(shares) if any(self.actions) else {},
            steps_per_second=steps / self.seconds,
            seconds=run_seconds,
            validation=validation,
            weights=weights,
            best=best or self.reached,
        )
        self.first_step, self.updates, self.loss = self.step, report.updates, report.loss
        self.seconds, self.value, self.actions, self.episodes = 0, 0, [], []
        return epoch
