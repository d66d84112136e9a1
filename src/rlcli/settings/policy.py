"""The settings of the policy agents."""

from typing import Literal, Self

from pydantic import model_validator

from rlcli.settings.common import LEARNING, VALIDATION, Settings
from rlcli.settings.fields import Fraction, Model, Positive, Real, setting
from rlcli.settings.network import NETWORK, Widths


class ActorCriticSettings(Settings):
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
    critic_hidden: Widths | None = setting(
        None, NETWORK, "WIDTHS", "Dense layers of a separate critic, if not those of --hidden."
    )


class Bootstrapping(Model):
    gae_lambda: Fraction = setting(
        0.95, LEARNING, "0..1", "From one-step advantages at 0 to the whole rollout's at 1."
    )


class Continuous(Model):
    initial_std: Real = setting(
        1.0, NETWORK, "NUMBER", "First deviation of continuous actions, in half-ranges.", gt=0
    )


class WholeEpisodes(Model):
    update_episodes: Positive = setting(
        5, LEARNING, "EPISODES", "Whole episodes in a Monte-Carlo update.", le=10_000
    )
    episode_steps: Positive = setting(
        1_000, LEARNING, "STEPS", "A longer episode is learned in pieces of this length."
    )


class A2CSettings(WholeEpisodes, Continuous, Bootstrapping, ActorCriticSettings):
    returns: Literal["gae", "monte-carlo"] = setting(
        "gae", LEARNING, "gae|monte-carlo", "Learn from each rollout, or from whole episodes."
    )


class PGSettings(WholeEpisodes, ActorCriticSettings):
    epsilon: Fraction = setting(0.0, LEARNING, "0..1", "Share of random actions in training.")
    baseline: bool = setting(
        False, LEARNING, "", "Subtract the critic's value from returns; else it only reports."
    )


class A3CSettings(Bootstrapping, ActorCriticSettings):
    network: Literal["feed-forward", "lstm"] = setting(
        "feed-forward", NETWORK, "feed-forward|lstm", "An LSTM remembers the episode so far."
    )
    lstm_size: Positive = setting(64, NETWORK, "WIDTH", "Cells of that LSTM.", le=8_192)
    learning_rate_spread: Real = setting(
        1.0, LEARNING, "FACTOR", "Workers' rates are log-spaced from this many times lower.", ge=1
    )


class PPOSettings(Continuous, Bootstrapping, ActorCriticSettings):
    batch_size: Positive = setting(64, LEARNING, "TRANSITIONS", "Of one update.", le=65_536)
    passes: Positive = setting(
        10, LEARNING, "COUNT", "Over each rollout, shuffled: the paper's epochs.", le=1_000
    )
    clip_range: Real = setting(
        0.2, LEARNING, "RATIO", "How far an action's probability gains by moving.", gt=0
    )
    clip_decay: Fraction = setting(
        0.0, LEARNING, "0..1", "Share of that range that is lost, linearly, by the end of the run."
    )

    @model_validator(mode="after")
    def _advantages_have_a_spread(self) -> Self:
        if self.standardise and min(self.batch_size, self.rollout_size) < 2:
            raise ValueError("One transition cannot be standardised: use --no-standardise.")
        return self
