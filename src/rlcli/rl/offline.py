"""Learning from logged steps: drawing them, and the likelihood of their actions."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, ScalarLike

from rlcli.rl.distributions import Distribution, Gaussian
from rlcli.rl.normalisers import Normaliser
from rlcli.rl.replay import Replay, Transitions

SMALLEST_STD = 0.01  # of a cloned action, in half-ranges: a rule that has no noise would make it 0
SAMPLE_NUMBERS, SAMPLE_REWARDS = 4_000_000, 200_000  # enough for a mean and a deviation


class Log(NamedTuple):
    """Episodes as a full replay of one environment, and the `rows` of it that may be drawn."""

    steps: Replay
    rows: Int[Array, "rows"]

    def draw(
        self,
        key: PRNGKeyArray,
        size: int,
        *,
        stack: int,
        n_step: int = 1,
        gamma: ScalarLike = 1.0,
        cut_to: ScalarLike | None = None,
    ) -> Transitions:
        index = self.rows[jax.random.randint(key, (size,), 0, len(self.rows))]
        return self.steps.read(index, stack=stack, n_step=n_step, gamma=gamma, cut_to=cut_to)

    def sample(self, stack: int, most: int) -> Transitions:
        """Return at `most` so many steps, from all over the log. Large observations give fewer."""
        numbers = stack * sum(math.prod(x.shape[2:]) for x in jax.tree.leaves(self.steps.frame))
        count = min(len(self.rows), most, SAMPLE_NUMBERS // numbers + 1)
        # Unlike an even stride, the golden ratio falls in with no episode's length.
        places = jnp.arange(count) * 0.618034 % 1 * len(self.rows)
        rows = self.rows if count == len(self.rows) else self.rows[places.astype(int)]
        return self.steps.read(rows, stack=stack, n_step=1, gamma=1.0)

    def measured(self, normaliser: Normaliser, gamma: ScalarLike) -> Normaliser:
        """Return a normaliser with the log's statistics."""
        seen = self.sample(normaliser.spec.stack, most=100_000).observation
        alone = normaliser.update_observations(jax.tree.map(lambda x: x[None], seen))
        steps = self.steps
        reward, played = (x[0, :SAMPLE_REWARDS, None] for x in (steps.reward, steps.played))
        alone = alone.replace(running_return=jnp.zeros(1))
        alone = alone.update_rewards(reward, ~played, gamma, played)
        largest = abs(steps.reward).max() * (normaliser.reward_mode in ("scale", "normalise"))
        return alone.replace(running_return=normaliser.running_return, reward_scale=largest)


def half_from_log(drawn: Transitions, logged: Transitions) -> Transitions:
    """Replace every second transition by a logged one (Ball et al. 2023)."""
    return jax.tree.map(lambda own, other: own.at[1::2].set(other), drawn, logged)


def cloning_loss(policy: Distribution, action: Array) -> Float[Array, "batch"]:
    """Return minus the log-likelihood of each logged action.

    The game clips a continuous action, so one at a bound agrees with any mean beyond it.
    """
    if isinstance(policy, Gaussian):
        is_beyond = (abs(action) >= 1) & (policy.mean * action > 1)
        log_std = jnp.maximum(policy.log_std, math.log(SMALLEST_STD))
        policy = Gaussian(jnp.where(is_beyond, action, policy.mean), log_std)
    return -policy.log_prob(action)


def agreement(policy: Distribution, action: Array) -> Float[Array, ""]:
    """Return the share of logged actions that it would take or, of continuous ones, their R²."""
    if not isinstance(policy, Gaussian):
        return (policy.mode() == action).reshape(len(action), -1).all(axis=1).mean()
    error = ((jnp.clip(policy.mean, -1, 1) - action) ** 2).mean()
    return 1 - error / jnp.maximum(action.var(axis=0).mean(), SMALLEST_STD**2)
