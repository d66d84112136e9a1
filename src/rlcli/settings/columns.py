"""The columns of rlcli's CSV files. A game's metrics and an agent's figures stand beside them."""

import re
from collections.abc import Container

COLUMN_NAME = r"\w[\w./-]*"  # neither a formula nor several cells
PROGRESS_COLUMNS = (
    *("epoch", "step", "episode", "validation_reward", "validation_max_q"),
    *("train_reward", "train_max_q", "epsilon", "loss", "steps_per_second", "seconds"),
    *("validation_episodes", "validation_truncated", "validation_seconds"),
    *("validation_value", "train_value"),
)
USUAL_FIGURES = (
    *("policy_loss", "value_loss", "entropy", "approx_kl", "clip_fraction"),
    *("explained_variance", "td_error", "gradient_norm", "learning_rate"),
)
HELD_OUT_LOSS, AGREEMENT = "held_out_loss", "held_out_agreement"  # in offline training
EPISODE_COLUMNS = ("step", "return", "length")
DISPLAY_COLUMNS = ("episode", "steps", "reward", "reward_per_step", "truncated")


def column_of(metric: str) -> str:
    """Return the name under which a game's metric is logged. It never begins a formula."""
    taken = metric in (*PROGRESS_COLUMNS, *EPISODE_COLUMNS, *DISPLAY_COLUMNS)
    return f"info_{metric}" if taken or not re.match(r"\w", metric) else metric


def validation_column(metric: str, metrics: Container[str]) -> str:
    """Return the column of a game's metric in validation, beside all the game's `metrics`."""
    name = f"validation_{metric}"
    return f"validation_info_{metric}" if name in PROGRESS_COLUMNS or name in metrics else name


def figure_column(figure: str, metrics: Container[str]) -> str:
    """Return the column of an agent's figure. A game's metric of that name keeps its own."""
    taken = figure in metrics or figure.startswith("validation_")
    return (
        f"agent_{figure}" if taken or (figure in PROGRESS_COLUMNS and figure != "loss") else figure
    )


def as_text(words: str) -> str:
    """Return a cell of one line that a spreadsheet does not take for a formula."""
    return re.sub(r"^[=+@-]", r"'\g<0>", " ".join(words.split()))


def column_key(name: str) -> str:
    """Return what the spellings of one column share, as `Train Reward` and `train_reward` do."""
    return "_".join(name.split()).lstrip("'").casefold()
