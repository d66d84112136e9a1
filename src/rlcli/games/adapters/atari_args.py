"""The game arguments of Atari: together, the protocol under which a score was made."""

from typing import Annotated

from pydantic import AfterValidator, Field

from rlcli.settings.fields import Count, Fraction, Items, Model, Positive, setting

ATARI = "Atari"
Side = Annotated[Positive, Field(ge=16, le=160)]
Size = Annotated[
    tuple[Side, ...],
    Field(min_length=1, max_length=2),
    Items,
    AfterValidator(lambda sides: (sides[0], sides[-1])),
]


class AtariArgs(Model):
    frame_size: Size = setting(
        (84, 84), ATARI, "PIXELS", "Side of the grey frame, or HEIGHT,WIDTH; 16 to 160."
    )
    stack: Positive = setting(4, ATARI, "FRAMES", "Frames in an observation.", le=16)
    frame_skip: Positive = setting(
        4, ATARI, "FRAMES", "Emulator frames for which an action is held.", le=60
    )
    noops: Count = setting(
        30,
        ATARI,
        "FRAMES",
        "A game starts with a random number of idle frames, fewer than this.",
        le=1_000,
    )
    sticky_actions: Fraction = setting(
        0.0, ATARI, "0..1", "Chance that a frame repeats the last action; 0.25 for ALE/*-v5."
    )
    max_frames: Positive = setting(
        108_000, ATARI, "FRAMES", "Emulator frames after which a game is cut off."
    )
    life_ends_bootstrap: bool = setting(
        True, ATARI, "true|false", "Learn as if a lost life ended the game, which goes on."
    )
