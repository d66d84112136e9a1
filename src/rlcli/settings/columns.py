"""The columns of rlcli's CSV files. A game's metrics stand beside them, under other names."""

PROGRESS_COLUMNS = (
    *("epoch", "step", "episode", "validation_reward", "validation_max_q"),
    *("train_reward", "train_max_q", "epsilon", "loss", "steps_per_second", "seconds"),
    *("validation_episodes", "validation_truncated", "validation_seconds"),
    *("validation_value", "train_value"),
)
EPISODE_COLUMNS = ("step", "return", "length")
DISPLAY_COLUMNS = ("episode", "steps", "reward", "reward_per_step", "truncated")


def column_of(metric: str) -> str:
    taken = metric in (*PROGRESS_COLUMNS, *EPISODE_COLUMNS, *DISPLAY_COLUMNS)
    return f"info_{metric}" if taken else metric
