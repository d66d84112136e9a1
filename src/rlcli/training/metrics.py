"""One seed's figures, gathered into events."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import numpy as np

from rlcli import rl
from rlcli.errors import diverged
from rlcli.rollout.episodes import Episode
from rlcli.runs.checkpoints import named
from rlcli.settings.common import Settings
from rlcli.training.engines import Played
from rlcli.training.events import Epoch, Progress, Ready
from rlcli.training.figures import FigureSums, added, means_of
from rlcli.training.forecast import Forecast
from rlcli.training.plan import Plan
from rlcli.training.validation import Validation


@dataclass
class EpochStats:
    """Where a seed stands. Its fields are plain data, which the run's state stores by name."""

    step: int = 0
    # As the last epoch ended:
    first_step: int = 0
    epochs: int = 0
    episode_count: int = 0
    best_score: float | None = None
    best_metric: float | None = None  # that of --best-by, in the same validation
    reached: bool = False
    ended_by_callback: bool = False
    # Since then:
    seconds: float = 0
    value: float = 0
    actions: list[int] = field(default_factory=list)
    episodes: list[Episode] = field(default_factory=list)
    figures: FigureSums = field(default_factory=dict)
    # For --early-checks:
    forecast: Forecast = field(default_factory=Forecast)
    promising: bool = False  # whether the epoch ends now, to confirm --stop-at

    @classmethod
    def of(cls, fields: Mapping[str, Any]) -> Self:
        episodes = [Episode(*each) for each in fields["episodes"]]
        forecast = Forecast(**fields.get("forecast", {"since_step": fields["step"]}))
        return cls(**{**fields, "episodes": episodes, "forecast": forecast})

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {"forecast": vars(self.forecast)}

    def ready(self, run_seconds: float, exact: bool) -> Ready:
        return Ready(
            step=self.step,
            seconds=run_seconds,
            epochs=self.epochs,
            episodes=self.episode_count + len(self.episodes),
            best_score=self.best_score,
            exact=exact,
            ended_by_callback=self.ended_by_callback,
        )

    def add(self, step: int, played: Played, seconds: float) -> Progress:
        self.step = step
        self.value += played.value
        self.seconds += seconds
        self.episodes += [episode for _, episode in played.episodes]
        self.actions = np.add(self.actions or 0, played.actions).tolist()
        self.add_figures(played.figures)
        return Progress(step, played.episodes, played.figures)

    def look_ahead(self, played: Played, settings: Settings) -> None:
        """Ten times an epoch, see whether training suggests that `--stop-at` would be confirmed."""
        self.forecast.add(played.reward, [each for _, each in played.episodes], settings.envs)
        period = settings.log_steps
        if self.step // period > self.forecast.since_step // period:
            score, target = self.forecast.look(self.step), settings.stop_at
            self.promising = score is not None and target is not None and score >= target

    def add_figures(self, figures: FigureSums) -> None:
        self.figures = added(self.figures, figures)

    def end_epoch(
        self, plan: Plan, weights: rl.Weights, validation: Validation | None, run_seconds: float
    ) -> Epoch:
        """Return the epoch that ends with these weights, and begin the next."""
        arrays = named(jax.device_get(weights))
        for name, array in arrays.items():
            if not np.isfinite(array).all():
                raise diverged(name, self.step)
        self.reached = validation is not None and validation.reached
        self.promising = False
        if validation:
            self.forecast.correct(validation.score)
        best = self.best_score is None  # until a policy has a score, the newest is the best known
        if validation and self._is_best(validation, plan.settings.best_by):
            best, self.best_score = True, validation.score
            self.best_metric = validation.metric(plan.settings.best_by)
        self.epochs, self.episode_count = self.epochs + 1, self.episode_count + len(self.episodes)
        steps, epsilon = self.step - self.first_step, plan.agent.epsilon(self.step)
        shares = zip(plan.game.action_names, np.divide(self.actions, steps), strict=True)
        epoch = Epoch(
            number=self.epochs,
            step=self.step,
            episode_count=self.episode_count,
            episodes=self.episodes,
            value=self.value / steps,
            epsilon=None if epsilon is None else round(epsilon, 6),
            figures=means_of(self.figures),
            action_shares=dict(shares) if any(self.actions) else {},
            steps_per_second=steps / self.seconds,
            seconds=run_seconds,
            validation=validation,
            weights=arrays,
            best=best or self.reached,
        )
        self.first_step, self.seconds, self.value = self.step, 0, 0
        self.actions, self.episodes, self.figures = [], [], {}
        return epoch

    def _is_best(self, validation: Validation, best_by: str | None) -> bool:
        """The metric decides and, where it is equal or was never given, the score."""
        sign = -1 if best_by and best_by.startswith("-") else 1

        def rank(metric: float | None, score: float) -> tuple[float, float]:
            return -math.inf if metric is None else sign * metric, score

        new = rank(validation.metric(best_by), validation.score)
        return self.best_score is None or new >= rank(self.best_metric, self.best_score)
