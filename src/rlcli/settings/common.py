"""The settings that every agent has."""

import re
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from rlcli.settings.columns import COLUMN_NAME
from rlcli.settings.fields import Count, Fraction, Items, Model, PathText, Positive, Real, setting
from rlcli.settings.network import NetworkSettings

RUN, VALIDATION, LEARNING, OPTIMISER = "Run", "Validation", "Learning", "Optimiser"
PLAYERS = "Several players"
NO_GAME = "none"  # the `game` of a run that has only a log


def _metric(name: str) -> str:
    """Check that a metric's name can head a column of a CSV file."""
    if not re.fullmatch(COLUMN_NAME, name):
        raise ValueError("a metric's name is letters, digits and _ . / -")
    return name


def _signed_metric(name: str) -> str:
    _metric(name.removeprefix("-"))
    return name


Metrics = Annotated[tuple[Annotated[str, AfterValidator(_metric)], ...], Items]
Trackers = Annotated[tuple[Literal["wandb", "mlflow"], ...], Items]


class SeedCount(Model):
    """The option `--seeds`. It is no setting of a run: each seed's folder is an ordinary run."""

    seeds: Annotated[Positive, Field(le=1_024)] | None


class Settings(NetworkSettings):
    """The settings of every agent. An agent's own model is a subclass, and each field is a flag."""

    without_flag: ClassVar = (
        *("agent", "game", "preset", "game_args", "wrappers", "torso"),
        *("validation_game_args", "game_as_is", "fit_seconds", "last_step"),
    )
    rarely_used: ClassVar = [
        *("steps_limit", "decay_start", "sides", "pool_share"),
        *("save_seconds", "checkpoint_epochs", "compiled", "action_masks", "test_epsilon"),
        *("validation_max_steps", "best_by", "stop_episodes", "early_checks"),
        *("optimiser", "optimiser_epsilon", "weight_decay", "max_gradient_norm"),
        *("rmsprop_decay", "rmsprop_start", "rmsprop_epsilon_inside", "rmsprop_centred"),
    ]

    agent: str
    game: str
    preset: str = "default"
    game_args: dict[str, Any] = Field(default_factory=dict)
    wrappers: tuple[str, ...] = ()
    torso: str | None = None
    validation_game_args: dict[str, Any] = Field(default_factory=dict)  # over `game_args`
    game_as_is: bool = False  # runs of format 1 and 2 learned behind a game's normalisers

    steps: Positive = setting(100_000, RUN, "STEPS", "Length of the run, over all environments.")
    steps_limit: Count = setting(
        0,
        RUN,
        "STEPS",
        "While it improves, a run goes on to this many. --steps alone turns it off.",
    )
    max_seconds: Real | None = setting(
        None, RUN, "SECONDS", "End training after this long. Without --steps, use all of it.", gt=0
    )
    fit_seconds: bool = False  # whether the run's length, and so its schedules, follow the clock
    last_step: Positive | None = None  # where the clock ended the run that this one repeats
    seed: Count = setting(0, RUN, "SEED", "Fixes every random choice of the run.")
    envs: Positive = setting(1, RUN, "COUNT", "Environments played side by side.", le=1024)
    workers: Count = setting(
        0, RUN, "COUNT", "Processes that step Gymnasium's environments; worth it for slow ones."
    )
    action_masks: bool = setting(
        True, RUN, "", "Take only the actions that the game's mask allows, if it has one."
    )
    rollout_steps: Positive = setting(
        8, RUN, "STEPS", "Steps in each environment between two rounds of learning.", le=65_536
    )
    epoch_steps: Positive = setting(
        10_000, RUN, "STEPS", "Period of validation, of progress.csv and of saving the policy."
    )
    save_seconds: Real = setting(
        180.0, RUN, "SECONDS", "Period of saving the full state, for `rlcli resume`.", ge=0
    )
    checkpoint_epochs: Count = setting(
        5, RUN, "EPOCHS", "Period of the policies kept beside best and last; 0 keeps none."
    )
    metrics: Metrics = setting(
        (), RUN, "KEYS", "Keys of a Gymnasium environment's info to log, with commas between."
    )
    track: Trackers = setting(
        (), RUN, "wandb|mlflow", "Also log the settings and each epoch to this tracker."
    )
    init_from: PathText | None = setting(
        None, RUN, "CHECKPOINT", "Start from the weights of this checkpoint, or of a run's best."
    )
    compiled: bool = setting(
        True, RUN, "", "Train on the game's JAX version, if it has one; else step it from Python."
    )
    device: Literal["auto", "cpu", "gpu"] = setting(
        "auto", RUN, "auto|cpu|gpu", "Where the networks run; auto prefers a GPU."
    )

    validation_episodes: Count = setting(
        4, VALIDATION, "EPISODES", "Played after each epoch; 0 turns validation off.", le=10_000
    )
    validation_max_steps: Positive | None = setting(
        None, VALIDATION, "STEPS", "Where each of those is cut off, and not played whole."
    )
    test_epsilon: Fraction = setting(
        0.0, VALIDATION, "0..1", "Share of random actions in validation, test and display."
    )
    best_by: Annotated[str, AfterValidator(_signed_metric)] | None = setting(
        None,
        VALIDATION,
        "METRIC",
        "The best checkpoint has the highest of this; -METRIC, the lowest.",
    )
    stop_at: Real | None = setting(
        None, VALIDATION, "SCORE", "End the run once the mean score is shown to be this or more."
    )
    # Each attempt is stricter than the last, so with few episodes a thin margin is never confirmed.
    stop_episodes: Positive = setting(
        64, VALIDATION, "EPISODES", "The most that an attempt at --stop-at plays.", gt=1, le=10_000
    )
    early_checks: bool = setting(
        False, VALIDATION, "", "End an epoch early to confirm --stop-at, once training suggests it."
    )

    sides: Annotated[tuple[Count, ...], Items] = setting(
        (), PLAYERS, "NUMBERS", "Each player's side, as in 0,0,1. (as random play shows)"
    )
    pool_share: Fraction = setting(
        0.25, PLAYERS, "0..1", "Of the games of self-play, those against an earlier policy."
    )

    gamma: Fraction = setting(0.99, LEARNING, "0..1", "Discount of a reward one step later.")
    reward: Literal["clip", "scale", "normalise", "raw"] = setting(
        "raw",
        LEARNING,
        "NAME",
        "clip to -1..1, scale by the largest seen, normalise by the returns' deviation, or raw.",
    )
    optimiser: Literal["adam", "rmsprop", "adadelta", "adagrad", "sgd"] = setting(
        "adam", OPTIMISER, "NAME", "One of adam, rmsprop, adadelta, adagrad and sgd."
    )
    learning_rate: Real = setting(1e-3, OPTIMISER, "RATE", "The optimiser's step size.", gt=0)
    learning_rate_decay: Fraction = setting(
        0.0, OPTIMISER, "0..1", "Share of the rate that is lost, linearly, by the end of the run."
    )
    decay_start: Real = setting(
        0.0, OPTIMISER, "0..1", "Share of the run that passes before that begins.", ge=0, lt=1
    )
    optimiser_epsilon: Real = setting(
        1e-8, OPTIMISER, "NUMBER", "Added to the optimiser's denominator.", gt=0
    )
    weight_decay: Real = setting(
        0.0, OPTIMISER, "FACTOR", "Each step shrinks the weights by this times the rate.", ge=0
    )
    max_gradient_norm: Real = setting(
        0.0, OPTIMISER, "NORM", "Clip gradients to this global norm; 0 leaves them alone.", ge=0
    )
    rmsprop_decay: Fraction = setting(0.9, OPTIMISER, "0..1", "Of RMSProp's mean square.")
    rmsprop_start: Real = setting(0.0, OPTIMISER, "NUMBER", "That mean's first value.", ge=0)
    rmsprop_epsilon_inside: bool = setting(
        True, OPTIMISER, "", "Add RMSProp's epsilon inside the square root."
    )
    rmsprop_centred: bool = setting(
        False, OPTIMISER, "", "Divide by the gradient's deviation, not by its root mean square."
    )

    @model_validator(mode="after")
    def _judging_needs_validation(self) -> Self:
        for flag, value in {"--stop-at": self.stop_at, "--best-by": self.best_by}.items():
            if value is not None and not self.validation_episodes:
                raise ValueError(f"{flag} needs validation: set --validation-episodes above 0.")
        return self

    def changed(self, **values: Any) -> Self:
        """Return a copy with other values, which are checked."""
        return self.parse(self.model_dump(mode="json") | values)

    def flat(self) -> dict[str, Any]:
        """Return plain values, with a key for each game argument, such as `game_args.stack`."""
        values = self.model_dump(mode="json")
        args = {f"game_args.{key}": value for key, value in values.pop("game_args").items()}
        others = values.pop("validation_game_args").items()
        return values | args | {f"validation_game_args.{key}": value for key, value in others}

    @property
    def rollout_size(self) -> int:
        return self.envs * self.rollout_steps

    @property
    def update_size(self) -> int:
        """Steps that a gradient step takes beside the rollout, for the estimate of memory."""
        return 0

    @property
    def steps_before_learning(self) -> int:
        """The length of the warm-up."""
        return 0

    @property
    def steps_of_annealing(self) -> int:
        """How long the share of random actions takes to fall."""
        return 0

    @property
    def samples_in_test(self) -> bool:
        """Whether validation, test and display draw their actions."""
        return False

    @property
    def has_game(self) -> bool:
        return self.game != NO_GAME

    @property
    def log_source(self) -> tuple[str, tuple[str, ...], tuple[str, ...]] | None:
        """What `--data` names, with its columns of observations and of actions."""
        return None

    @property
    def is_offline(self) -> bool:
        return False

    @property
    def only_imitates(self) -> bool:
        """Whether it needs no rewards, and is as good as it is like its log."""
        return False

    @property
    def has_opponents(self) -> bool:
        return len(set(self.sides)) > 1

    @property
    def has_teams(self) -> bool:
        return len(set(self.sides)) < len(self.sides)

    @property
    def learns_whole_episodes(self) -> bool:
        return False

    @property
    def uses_hindsight(self) -> bool:
        return False

    @property
    def is_recurrent(self) -> bool:
        return False

    @property
    def log_steps(self) -> int:
        """The period at which TensorBoard gets the figures of the updates: a tenth of an epoch."""
        return max(self.epoch_steps // 10, 1)

    @property
    def total_steps(self) -> int:
        """The run's length, rounded up to a whole rollout.

        To an agent with `steps` among its `hyperparameters`, it is the length as now planned.
        """
        return -(-self.steps // self.rollout_size) * self.rollout_size
