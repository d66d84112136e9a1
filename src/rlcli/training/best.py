"""Which policy is a run's best. Two that are too close to tell play more of the same episodes."""

import math
from dataclasses import dataclass, field
from statistics import fmean

from rlcli import rl
from rlcli.rollout.episodes import Gain
from rlcli.training.validation import Validation, Validator

PLAYOFF_SHARE = 0.07  # of a run's steps, which take less than a tenth of its time
CLEAR, TIED = 2, 0.9  # standard errors of a difference
MOST_EPISODES = 1_000


@dataclass
class Best:
    """The best policy so far. `scores` are those of validation's first episodes, in their order."""

    scores: list[float] = field(default_factory=list)
    conceded: float = 0  # how far ties have let it fall below an earlier best
    playoff_steps: int = 0  # that all play-offs have taken

    def loses_to(
        self,
        validation: Validation,
        weights: tuple[rl.Weights, rl.Weights],
        validator: Validator,
        seed: int,
        step: int,
    ) -> bool | None:
        """Return whether a new policy is better, or None if they share no episodes.

        `weights` are its own and the best one's. A tie goes to the one that has trained for longer.
        """
        usual = validation.episodes[: validation.usual]
        scores = [episode.score for episode in usual]
        if not self.scores:
            return None
        gain = Gain.of(scores, self.scores)
        if abs(gain.mean) < CLEAR * gain.error:
            length = fmean(episode.length for episode in usual)
            spare = int((PLAYOFF_SHARE * step - self.playoff_steps) / length)
            affordable = max(spare // 2, min(spare, len(self.scores)))
            needed = gain.episodes * (CLEAR * gain.error / (abs(gain.mean) or math.ulp(1))) ** 2
            count = int(min(max(needed, 4 * len(usual)), affordable, MOST_EPISODES))
            for each, known in zip(weights, (scores, self.scores), strict=True):
                if count >= 2 * len(usual) and count > len(known):
                    more = validator.play(each, seed, count, known=len(known))
                    validator.start_over()
                    self.playoff_steps += int(count * fmean(episode.length for episode in more))
                    known += [episode.score for episode in more]
            gain = Gain.of(scores, self.scores)
        if wins := gain.mean >= min(self.conceded - TIED * gain.error, 0):
            self.scores, self.conceded = scores, max(self.conceded - gain.mean, 0)
        return wins

    def is_matched_by(
        self,
        validation: Validation,
        weights: tuple[rl.Weights, rl.Weights],
        validator: Validator,
        seed: int,
    ) -> bool:
        """Return whether a policy that scores less against random play holds its own against this.

        It then takes its place: the one that exploits random play most is seldom the strongest.
        """
        both_ways = (validator.match(*pair, seed) for pair in (weights, weights[::-1]))
        gain = Gain.of(*([episode.score for episode in each] for each in both_ways))
        if holds := gain.mean >= -CLEAR * gain.error:
            self.scores = [episode.score for episode in validation.episodes[: validation.usual]]
            self.conceded = 0
        return holds
