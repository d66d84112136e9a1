"""What is shown beside the game, whether in a picture or in a terminal."""

from typing import NamedTuple

import numpy as np

from rlcli.cli.console import number
from rlcli.games.interface import Game
from rlcli.training.trial import Scene


class Bar(NamedTuple):
    """`share` places an action's score between the lowest of this step, near 0, and the highest."""

    name: str
    score: str
    share: float
    taken: bool


def facts(scene: Scene, game: Game) -> dict[str, str]:
    decision, reward, episode, _ = scene.moment
    return {
        "episode": str(scene.number),
        "step": number(episode.length),
        "score": number(episode.score),
        "reward": number(reward),
        "state value": f"{float(decision.value):.3f}",
        "action": game.action_names[int(decision.action)],
    }


def bars(scene: Scene, game: Game) -> list[Bar]:
    scores, taken = np.asarray(scene.moment.decision.scores), int(scene.moment.decision.action)
    shares = 0.05 + 0.95 * (scores - scores.min()) / (np.ptp(scores) or 1)
    return [
        Bar(name, f"{scores[action]:.3f}", float(shares[action]), taken=action == taken)
        for action, name in enumerate(game.action_names)
    ]
