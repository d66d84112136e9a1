"""A column's name in a CSV file: how it is written, and how it is known again."""

import re


def as_text(words: str) -> str:
    """Return a cell of one line that a spreadsheet does not take for a formula."""
    return re.sub(r"^[=+@-]", r"'\g<0>", " ".join(words.split()))


def column_key(name: str) -> str:
    """Return what the spellings of one column share, as `Train Reward` and `train_reward` do."""
    return "_".join(name.split()).lstrip("'").casefold()
