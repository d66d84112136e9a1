"""One seed's progress, gathered into epochs and the rows of `progress.csv`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import numpy as np

from rlcli import rl
from rlcli.agents.adapter import AgentAdapter
from rlcli.errors import diverged
from rlcli.games.game import Game
from rlcli.rollout.episodes import Episode, mean_metrics, mean_score
from rlcli.runs.checkpoints import named
from rlcli.settings.columns import (
    HELD_OUT_LOSS,
    PROGRESS_COLUMNS,
    USUAL_FIGURES,
    figure_column,
    validation_column,
)
from rlcli.settings.common import Settings
from rlcli.training.best import Best
from rlcli.training.events import Epoch, Progress, Ready
from rlcli.training.metrics import Metrics
from rlcli.training.trend import Scores, has_risen, still_rises
from rlcli.training.validation import Validation

LOW_ENTROPY = 0.05
SMALL_GAIN = 0.01  # of all that a run has gained
POINTS = 4  # of the training curve, for each epoch
PATIENCE = 3  # times its steps, for a run that has found nothing


@dataclass
class Forecast:
    """The score that a validation would find now: the latest reward a step, times the length of
    the latest episodes. Their scores would come late, since older weights played most of them.

    Training also explores, so `offset` is how far the last validation lay above the forecast.
    """

    since_step: int = 0
    reward: float = 0  # since that step
    episodes: int = 0
    length: float = 0  # a moving average
    training_score: float | None = None
    offset: float = 0

    def add(self, reward: float, episodes: Sequence[Episode], envs: int) -> None:
        self.reward += reward
        for episode in episodes:
            self.episodes += 1
            self.length += (episode.length - self.length) / min(self.episodes, envs)

    def look(self, step: int) -> float | None:
        """Return the forecast from the steps since the last look, or None before any episode."""
        if self.episodes:
            self.training_score = self.reward / (step - self.since_step) * self.length
        self.since_step, self.reward = step, 0
        return None if self.training_score is None else self.training_score + self.offset

    def correct(self, validation_score: float) -> None:
        if self.training_score is not None:
            self.offset = validation_score - self.training_score


@dataclass
class EpochStats:
    """Where a seed stands. Its fields are plain data, which the run's state stores by name."""

    step: int = 0
    # As the last epoch ended:
    first_step: int = 0
    epochs: int = 0
    episode_count: int = 0
    best_score: float | None = None
    best_metric: float | None = None  # of --best-by in that validation, or the held-out loss
    reached: bool = False
    attempts: int = 0  # to confirm --stop-at
    ended_by_callback: bool = False
    began_at: int = 0  # the step of the curves' start, since a run of format 2 kept none
    training_curve: list[Scores] = field(default_factory=list)
    validation_curve: list[Scores] = field(default_factory=list)
    best: Best = field(default_factory=Best)
    entropy_gone_at: int | None = None  # the step since which a discrete policy has had almost none
    explained: float | None = None  # of the returns' variance, by the critic
    # Since then:
    seconds: float = 0
    value: float = 0
    actions: list[int] = field(default_factory=list)
    episodes: list[Episode] = field(default_factory=list)
    metrics: Metrics = field(default_factory=Metrics)
    # For --early-checks:
    forecast: Forecast = field(default_factory=Forecast)
    promising: bool = False  # whether the epoch ends now, since --stop-at may be reached

    @classmethod
    def of(cls, fields: Mapping[str, Any]) -> Self:
        episodes = [Episode(*each) for each in fields["episodes"]]
        forecast = Forecast(**fields.get("forecast", {"since_step": fields["step"]}))
        values = {**fields, "episodes": episodes, "forecast": forecast}
        values.setdefault("began_at", fields["step"])
        values["best"] = Best(**fields.get("best", {}))
        for name in fields.keys() & {"training_curve", "validation_curve"}:
            values[name] = [Scores(*each) for each in fields[name]]
        return cls(metrics=Metrics.from_json(values.pop("figures", {})), **values)

    def as_json(self) -> dict[str, Any]:
        values = {name: value for name, value in vars(self).items() if name != "metrics"}
        parts = {"forecast": vars(self.forecast), "best": vars(self.best)}
        return values | parts | {"figures": self.metrics.as_json()}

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

    def add(self, progress: Progress, seconds: float) -> None:
        self.step = progress.step
        self.value += progress.value
        self.seconds += seconds
        self.episodes += [episode for _, episode in progress.episodes]
        self.actions = np.add(self.actions or 0, progress.actions).tolist()
        self.metrics += progress.metrics

    def look_ahead(self, progress: Progress, settings: Settings) -> None:
        """Ten times an epoch, see whether training suggests that `--stop-at` would be confirmed."""
        self.forecast.add(progress.reward, [each for _, each in progress.episodes], settings.envs)
        period = settings.log_steps
        if not settings.has_opponents and self.step // period > self.forecast.since_step // period:
            score, target = self.forecast.look(self.step), settings.stop_at
            self.promising = score is not None and target is not None and score >= target

    def end_epoch(
        self,
        agent: AgentAdapter,
        game: Game,
        weights: rl.Weights,
        validation: Validation | None,
        wins: bool | None,
        run_seconds: float,
        held_out: Mapping[str, float] = {},
    ) -> Epoch:
        """Return the epoch that ends with these weights, and begin the next.

        `wins` is whether they beat the best so far on the same episodes, if both played those.
        """
        arrays = named(jax.device_get(weights))
        for name, array in arrays.items():
            if not np.isfinite(array).all():
                raise diverged(name, self.step)
        self.reached = validation is not None and validation.reached
        self.promising = False
        if validation:
            self.forecast.correct(validation.score)
            self.attempts += validation.was_attempt
        best = self.best_score is None  # until a policy has a score, the newest is the best known
        if (
            validation
            and wins is None
            and (wins := self._is_best(validation, agent.settings.best_by))
        ):
            self.best.scores = [x.score for x in validation.episodes[: validation.usual]]
        if validation and wins:
            best, self.best_score = True, validation.score
            self.best_metric = validation.metric(agent.settings.best_by)
        if held_out and agent.settings.only_imitates and not agent.settings.validation_episodes:
            best = self.best_metric is None or held_out[HELD_OUT_LOSS] <= self.best_metric
            self.best_metric = held_out[HELD_OUT_LOSS] if best else self.best_metric
        self.epochs, self.episode_count = self.epochs + 1, self.episode_count + len(self.episodes)
        steps = max(self.step - self.first_step, 1)
        played = [] if game.has_opponents else self.episodes  # self-play's returns show no progress
        self._extend_curves(played, validation)
        self._note_figures(is_discrete=not game.spec.actions.continuous)
        shares = zip(game.action_names, np.divide(self.actions, steps), strict=True)
        epoch = Epoch(
            number=self.epochs,
            step=self.step,
            episodes=self.episodes,
            row=self._row(agent, game.metric_names, validation, steps, run_seconds) | {**held_out},
            action_shares=dict(shares) if any(self.actions) else {},
            steps_per_second=steps / self.seconds,
            seconds=run_seconds,
            validation=validation,
            weights=arrays,
            best=best or self.reached,
        )
        self.first_step, self.seconds, self.value = self.step, 0, 0
        self.actions, self.episodes, self.metrics = [], [], Metrics()
        return epoch

    def is_worth_going_on(self, settings: Settings) -> bool:
        """Return whether a score still rises, or none has yet and there is patience left."""
        curves = self.training_curve, self.validation_curve
        is_searching = self.step < PATIENCE * settings.steps and not any(map(has_risen, curves))
        share = SMALL_GAIN * max(self.step / settings.steps, 1)  # more time must bring more
        return is_searching or still_rises(*curves, share)

    def _extend_curves(self, played: Sequence[Episode], validation: Validation | None) -> None:
        scores = [episode.score for episode in played]
        if parts := min(len(scores) // 2, POINTS):
            ends = np.linspace(self.first_step, self.step, parts + 1)[1:].tolist()
            self.training_curve += map(Scores.of, np.array_split(scores, parts), ends)
        if validation:
            self.validation_curve.append(
                Scores.of([x.score for x in validation.episodes], self.step)
            )

    def _note_figures(self, *, is_discrete: bool) -> None:
        means = self.metrics.means()
        self.explained = means.get("explained_variance")
        if is_discrete and (entropy := means.get("entropy")) is not None:
            self.entropy_gone_at = (
                (self.entropy_gone_at or self.step) if entropy < LOW_ENTROPY else None
            )

    def _row(
        self,
        agent: AgentAdapter,
        names: Sequence[str],
        validation: Validation | None,
        steps: int,
        run_seconds: float,
    ) -> dict[str, float | None]:
        """Return a value for every column, which is None where it does not apply."""
        value, epsilon = "max_q" if agent.value_based else "value", agent.epsilon(self.step)
        row = dict.fromkeys(progress_columns(names)) | {
            "epoch": self.epochs,
            "step": self.step,
            "episode": self.episode_count,
            "train_reward": None if agent.settings.has_opponents else mean_score(self.episodes),
            f"train_{value}": None if agent.settings.is_offline else self.value / steps,
            "epsilon": None if epsilon is None else round(epsilon, 6),
            "steps_per_second": round(steps / self.seconds, 1),
            "seconds": round(run_seconds, 2),
            **mean_metrics(self.episodes),
            **{figure_column(name, names): mean for name, mean in self.metrics.means().items()},
        }
        if validation:
            means = mean_metrics(validation.episodes)
            row |= {
                "validation_reward": validation.score,
                f"validation_{value}": None if math.isnan(validation.value) else validation.value,
                "validation_episodes": len(validation.episodes),
                "validation_truncated": sum(episode.truncated for episode in validation.episodes),
                "validation_seconds": round(validation.seconds, 2),
                **{validation_column(name, names): means.get(name) for name in names},
            }
        return row

    def _is_best(self, validation: Validation, best_by: str | None) -> bool:
        """The metric decides and, where it is equal or was never given, the score."""
        sign = -1 if best_by and best_by.startswith("-") else 1

        def rank(metric: float | None, score: float) -> tuple[float, float]:
            return -math.inf if metric is None else sign * metric, score

        new = rank(validation.metric(best_by), validation.score)
        return self.best_score is None or new >= rank(self.best_metric, self.best_score)


def progress_columns(metrics: Sequence[str]) -> list[str]:
    """Return the columns of every run of a game with these metrics. An agent's own come after."""
    return [
        *PROGRESS_COLUMNS,
        *metrics,
        *(figure_column(name, metrics) for name in USUAL_FIGURES),
        *(validation_column(name, metrics) for name in metrics),
    ]
