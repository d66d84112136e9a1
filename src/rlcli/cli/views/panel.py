"""What is shown beside the game, whether in a picture or in a terminal."""

import textwrap
from typing import NamedTuple

import numpy as np

from rlcli.cli.views.console import number
from rlcli.evaluation.evaluation import Scene
from rlcli.games.game import Game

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
    action = np.asarray(scene.moment.decision.action)
    if not action.ndim:
        return game.action_names[action]
    return " ".join(f"{value:.2f}" for value in game.spec.actions.to_env(action).flat)


def scores(scene: Scene, game: Game) -> np.ndarray:
    """Return each action's value or probability, or each continuous one's mean in its own units."""
    decision = scene.moment.decision
    found = np.asarray(decision.scores)
    return game.spec.actions.to_env(found).ravel() if decision.action.ndim else found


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
    """Return a bar for each action or, of very many, for the one taken and the highest."""
    decision, values = scene.moment.decision, scores(scene, game)
    if decision.action.ndim:
        shares, taken = np.clip((np.asarray(decision.scores) + 1) / 2, 0, 1), -1
        shown = list(range(len(values)))
    else:
        shares, taken = (values - values.min()) / (np.ptp(values) or 1), int(decision.action)
        shown = sorted(range(len(values)), key=lambda action: (action != taken, -values[action]))
    return [
        Bar(game.action_names[a], f"{values[a]:.3f}", 0.05 + 0.95 * float(shares[a]), a == taken)
        for a in sorted(shown[:MOST_BARS])
    ]
