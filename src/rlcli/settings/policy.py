"""The settings that several policy agents have."""

from typing import ClassVar, Literal

from rlcli.settings.common import LEARNING, VALIDATION, Settings
from rlcli.settings.fields import Count, Fraction, Model, Positive, Real, setting
from rlcli.settings.network import NETWORK, Widths


class Critic(Model):
    critic_hidden: Widths | None = setting(
        None, NETWORK, "WIDTHS", "Dense layers of a separate critic, if not those of --hidden."
    )


class CriticFirst(Model):
    rarely_used: ClassVar = ["critic_first"]

    critic_first: Count = setting(
        0, LEARNING, "STEPS", "Only the critic learns for so long, and then the actor joins in."
    )


class PolicySettings(Critic, Settings):
    """The settings of an agent with a policy and a critic."""

    rarely_used: ClassVar = ["critic_hidden", "value_weight", "standardise", "sum_losses", "shared"]

    test_sample: bool = setting(
        False, VALIDATION, "", "Draw actions in validation, test and display; else take the best."
    )
    entropy_weight: Real = setting(
        0.0, LEARNING, "FACTOR", "Bonus for a policy that is still undecided.", ge=0
    )
    value_weight: Real = setting(0.5, LEARNING, "FACTOR", "Of the critic's squared error.", ge=0)
    standardise: bool = setting(
        False, LEARNING, "", "Give each update's advantages a mean of 0 and a deviation of 1."
    )
    sum_losses: bool = setting(False, LEARNING, "", "Sum an update's steps; else take their mean.")
    shared: bool = setting(False, NETWORK, "", "Actor and critic are two heads of one network.")

    @property
    def samples_in_test(self) -> bool:
        return self.test_sample


class Continuous(Model):
    rarely_used: ClassVar = ["initial_std"]

    initial_std: Real = setting(
        1.0, NETWORK, "NUMBER", "First deviation of continuous actions, in half-ranges.", gt=0
    )


class RolloutSettings(PolicySettings):
    """The settings of a policy agent that learns from each rollout, with GAE."""

    rarely_used: ClassVar = ["lstm_size"]

    gae_lambda: Fraction = setting(
        0.95, LEARNING, "0..1", "From one-step advantages at 0 to the whole rollout's at 1."
    )
    network: Literal["feed-forward", "lstm"] = setting(
        "feed-forward", NETWORK, "feed-forward|lstm", "An LSTM remembers the episode so far."
    )
    lstm_size: Positive = setting(64, NETWORK, "WIDTH", "Cells of that LSTM.", le=8_192)

    @property
    def lstm_cells(self) -> int:
        """The size of the LSTM, or 0 if there is none."""
        return self.lstm_size if self.is_recurrent else 0

    @property
    def is_recurrent(self) -> bool:
        return self.network == "lstm"


class WholeEpisodes(Model):
    update_episodes: Positive = setting(
        5, LEARNING, "EPISODES", "Whole episodes in a Monte-Carlo update.", le=10_000
    )
    episode_steps: Positive = setting(
        1_000, LEARNING, "STEPS", "A longer episode is learned in pieces of this length."
    )
