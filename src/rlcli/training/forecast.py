"""What training's own steps say of the score that a validation would find now."""

from collections.abc import Sequence
from dataclasses import dataclass

from rlcli.rollout.episodes import Episode


@dataclass
class Forecast:
    """The latest reward a step, times the length of the latest episodes.

    Their scores would come late: an episode that ends now was mostly played by older weights.
    Training also explores, so `offset` is how far the last validation lay above the forecast.
    """

    since_step: int = 0
    reward: float = 0  # since that step
    episodes: int = 0
    length: float = 0  # a moving average
    training_score: float | None = None
    offset: float = 0

    def add(self, reward: float, episodes: Sequence[Episode], envs: int) -> None:
        self.reward += reward
        for episode in episodes:
            self.episodes += 1
            self.length += (episode.length - self.length) / min(self.episodes, envs)

    def look(self, step: int) -> float | None:
        """Return the forecast from the steps since the last look, or None before any episode."""
        if self.episodes:
            self.training_score = self.reward / (step - self.since_step) * self.length
        self.since_step, self.reward = step, 0
        return None if self.training_score is None else self.training_score + self.offset

    def correct(self, validation_score: float) -> None:
        if self.training_score is not None:
            self.offset = validation_score - self.training_score
