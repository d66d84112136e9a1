"""What is shown beside the game, whether in a picture or in a terminal."""

import textwrap
from typing import NamedTuple

import numpy as np

from rlcli.cli.views.console import number
from rlcli.evaluation.evaluation import Scene
from rlcli.games.game import Game
from rlcli.spaces.actions import BoxActions

MOST_BARS = 18


class Bar(NamedTuple):
    """An action's bar.

    `share` places a score between this step's lowest and highest, or a mean in its range.
    """

    name: str
    score: str
    share: float
    taken: bool


def action_name(scene: Scene, game: Game) -> str:
    action, actions = np.asarray(scene.moment.decision.action), game.spec.actions
    if not action.ndim:
        return game.action_names[action]
    form = ".2f" if actions.continuous else "d"
    return " ".join(format(value, form) for value in actions.to_env(action).ravel().tolist())


def scores(scene: Scene, game: Game) -> np.ndarray:
    """Return each action's value or probability, or each continuous one's mean in its own units."""
    found, actions = np.asarray(scene.moment.decision.scores), game.spec.actions
    return actions.to_env(found).ravel() if actions.continuous else found


def score_text(score: float) -> str:
    """A forbidden action has no value."""
    return "-" if score == -np.inf else f"{score:.3f}"


def watched(scene: Scene) -> dict[str, str]:
    return {name.replace("_", " "): number(value) for name, value in scene.moment.watched.items()}


def facts(scene: Scene, game: Game) -> dict[str, str]:
    _, decision, reward, episode, *_ = scene.moment
    return {
        "episode": str(scene.number),
        "step": number(episode.length),
        "score": number(episode.score),
        "reward": number(reward),
        "state value": f"{float(decision.value):.3f}",
        "action": textwrap.shorten(action_name(scene, game), 24, placeholder=" ..."),
        **watched(scene),
    }


def bars(scene: Scene, game: Game) -> list[Bar]:
    """Return a bar for each action or, of very many, for those taken and the highest."""
    decision, values = scene.moment.decision, scores(scene, game)
    actions = game.spec.actions
    if isinstance(actions, BoxActions):
        shares, taken = np.clip((np.asarray(decision.scores) + 1) / 2, 0, 1), set()
        shown = list(range(len(values)))
    else:
        known, taken = values[values != -np.inf], set(np.ravel(actions.positions(decision.action)))
        shares = np.maximum(values - known.min(), 0) / (np.ptp(known) or 1)
        shown = sorted(range(len(values)), key=lambda a: (a not in taken, -values[a]))
    return [
        Bar(game.action_names[a], score_text(values[a]), 0.05 + 0.95 * float(shares[a]), a in taken)
        for a in sorted(shown[:MOST_BARS])
    ]
