"""The settings of ppo."""

from typing import ClassVar

from rlcli.settings.common import LEARNING
from rlcli.settings.fields import Fraction, Positive, Real, setting
from rlcli.settings.policy import Continuous, CriticFirst, RolloutSettings


class PPOSettings(CriticFirst, Continuous, RolloutSettings):
    rarely_used: ClassVar = ["clip_decay", "target_kl", "novelty", "entropy_decay"]

    batch_size: Positive = setting(64, LEARNING, "TRANSITIONS", "Of one minibatch.", le=65_536)
    update_epochs: Positive = setting(
        10, LEARNING, "COUNT", "Epochs of shuffled minibatches over each rollout.", le=1_000
    )
    clip_range: Real = setting(
        0.2, LEARNING, "RATIO", "How far an action's probability gains by moving.", gt=0
    )
    clip_decay: Fraction = setting(
        0.0, LEARNING, "0..1", "Share of that range that is lost, linearly, by the end of the run."
    )
    entropy_decay: Fraction = setting(
        0.0, LEARNING, "0..1", "Share of the entropy's weight that is lost as the rate decays."
    )
    novelty: Real = setting(
        0.0,
        LEARNING,
        "FACTOR",
        "Bonus for a new state. It fades with visits and with the rate.",
        ge=0,
    )
    target_kl: Real | None = setting(
        None,
        LEARNING,
        "NATS",
        "End a rollout's updates once approx_kl passes 1.5 times this.",
        gt=0,
    )

    @property
    def update_size(self) -> int:
        return self.batch_size
