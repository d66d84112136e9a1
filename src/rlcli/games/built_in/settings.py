"""The game arguments of the built-in games."""

from typing import Literal

from rlcli.settings.fields import Count, Model, Positive, setting


class TrafficArgs(Model):
    cars: Positive = setting(40, "", "COUNT", "Most cars at once, with the agent's.", gt=1, le=200)
    frames_per_step: Positive = setting(5, "", "FRAMES", "Between two decisions.", le=100)
    rows_ahead: Count = setting(21, "", "ROWS", "Reach of the grid, in rows of 10 px.", le=70)
    rows_behind: Count = setting(14, "", "ROWS", "The same, behind the agent's row.", le=29)
    side_lanes: Count = setting(1, "", "LANES", "The same, to each side.", le=6)


class FlappyBirdArgs(Model):
    observation: Literal["pixels", "features"] = setting(
        "pixels", "", "pixels|features", "Four grey frames of 84x84, or five numbers."
    )


class ForageArgs(Model):
    observation: Literal["grid", "pixels"] = setting(
        "grid", "", "grid|pixels", "Three planes of 5x5, or a grey frame of 84x84."
    )


GAME_ARGS: dict[str, type[Model]] = {
    "Traffic": TrafficArgs,
    "FlappyBird": FlappyBirdArgs,
    "Catch": ForageArgs,
    "Avoid": ForageArgs,
}
