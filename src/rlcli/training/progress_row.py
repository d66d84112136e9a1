"""An epoch as a row of `progress.csv`."""

from rlcli.rollout.episodes import mean_metrics, mean_score
from rlcli.settings.columns import (
    PROGRESS_COLUMNS,
    USUAL_FIGURES,
    figure_column,
    validation_column,
)
from rlcli.training.events import Epoch
from rlcli.training.plan import Plan


def progress_columns(plan: Plan) -> list[str]:
    """Return the columns that every run of this game has. An agent's own figures come after."""
    metrics = plan.game.metric_names
    return [
        *PROGRESS_COLUMNS,
        *metrics,
        *(figure_column(name, metrics) for name in USUAL_FIGURES),
        *(validation_column(name, metrics) for name in metrics),
    ]


def progress_row(plan: Plan, epoch: Epoch) -> dict[str, float | None]:
    """Return a value for every column, which is None where it does not apply."""
    metrics, value = plan.game.metric_names, "max_q" if plan.agent.value_based else "value"
    row = dict.fromkeys(progress_columns(plan)) | {
        "epoch": epoch.number,
        "step": epoch.step,
        "episode": epoch.episode_count,
        "train_reward": mean_score(epoch.episodes),
        f"train_{value}": epoch.value,
        "epsilon": epoch.epsilon,
        "steps_per_second": round(epoch.steps_per_second, 1),
        "seconds": round(epoch.seconds, 2),
        **mean_metrics(epoch.episodes),
        **{figure_column(name, metrics): mean for name, mean in epoch.figures.items()},
    }
    if validation := epoch.validation:
        means = mean_metrics(validation.episodes)
        row |= {
            "validation_reward": validation.score,
            f"validation_{value}": validation.value,
            "validation_episodes": len(validation.episodes),
            "validation_truncated": sum(episode.truncated for episode in validation.episodes),
            "validation_seconds": round(validation.seconds, 2),
            **{validation_column(name, metrics): mean for name, mean in means.items()},
        }
    return row
