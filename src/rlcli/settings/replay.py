"""The settings of agents that learn from a replay."""

from typing import ClassVar, Self

from pydantic import model_validator

from rlcli.settings.common import LEARNING, Settings
from rlcli.settings.data import DataSettings
from rlcli.settings.fields import Count, Positive, Real, setting
from rlcli.settings.policy import Critic, CriticFirst

REPLAY, EXPLORATION = "Replay", "Exploration"


class ReplaySettings(DataSettings, Settings):
    """The settings of an off-policy agent."""

    rarely_used: ClassVar = ["random_repeat", "observation_columns", "action_columns"]

    n_step: Positive = setting(1, LEARNING, "STEPS", "Rewards summed before bootstrapping.", le=100)
    batch_size: Positive = setting(
        32, LEARNING, "TRANSITIONS", "Drawn from the replay for one update.", le=65_536
    )
    update_steps: Positive = setting(4, LEARNING, "STEPS", "Period of updates.")

    replay_size: Positive = setting(100_000, REPLAY, "FRAMES", "Capacity, over all environments.")
    warmup_steps: Count = setting(1_000, REPLAY, "STEPS", "Random play before learning starts.")
    random_repeat: Positive = setting(
        1, EXPLORATION, "STEPS", "The longest that a random action is held (ez-greedy).", le=10_000
    )
    hindsight: bool = setting(
        False, REPLAY, "", "In a goal game, replay most steps with a goal that was reached later."
    )

    @model_validator(mode="after")
    def _replay_holds_a_rollout(self) -> Self:
        # Each step may end an episode and so take two slots; 16 is the deepest stack of frames.
        least = self.envs * (2 * self.rollout_steps + self.n_step + 16)
        if self.replay_size < least:
            raise ValueError(
                f"A replay of {self.replay_size:,} frames is too small for {self.envs} "
                f"environments with rollouts of {self.rollout_steps}: "
                f"set --replay-size to {least} or more."
            )
        return self

    @property
    def update_size(self) -> int:
        return self.batch_size

    @property
    def steps_before_learning(self) -> int:
        return self.warmup_steps

    @property
    def uses_hindsight(self) -> bool:
        return self.hindsight


class TwinCriticSettings(CriticFirst, Critic, ReplaySettings):
    """The settings of an off-policy actor of continuous actions, with two critics."""

    ignored_settings = ("action_masks",)
    rarely_used: ClassVar = ["critic_hidden", "noise_correlation"]

    policy_delay: Positive = setting(
        2, LEARNING, "UPDATES", "Of the critics, for each of the actor and the targets.", le=100
    )
    tau: Real = setting(
        0.005, LEARNING, "0..1", "The online networks' weight in a target's move.", gt=0, le=1
    )
    noise_correlation: Real = setting(
        0.0,
        EXPLORATION,
        "0..1",
        "Between the exploration noise of a step and the next.",
        ge=0,
        lt=1,
    )

    @property
    def round_steps(self) -> int:
        """The period of the actor's updates."""
        return self.update_steps * self.policy_delay

    @property
    def update_size(self) -> int:
        return self.batch_size * self.policy_delay
