"""The batches and losses of agents that learn a policy from their own rollouts."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, ScalarLike, Shaped

from rlcli.rl.agent import Carry, Figures, Rollout
from rlcli.rl.distributions import Distribution
from rlcli.rl.returns import gae
from rlcli.rl.weights import Weights
from rlcli.settings.policy import PolicySettings, RolloutSettings
from rlcli.spaces.spec import Observation


class PolicyBatch(NamedTuple):
    """Steps with what they teach. Those that are not `valid` are padding.

    For an LSTM they are sequences of [time, env]: `carry` is what each step was decided with, and
    the state starts anew after a step that is `done`. `log_prob` is the action's as it was played.
    """

    observation: Observation
    action: Shaped[Array, "*batch _"]
    advantage: Float[Array, "*batch"]
    value_target: Float[Array, "*batch"]
    valid: Bool[Array, "*batch"] | None = None
    done: Bool[Array, "time env"] | None = None
    carry: Carry = None
    log_prob: Float[Array, "*batch"] | None = None

    def explained_variance(self, value: Float[Array, "*batch"]) -> Float[Array, ""]:
        return explained_variance(value=value, target=self.value_target, valid=self.valid)


def gae_batch(
    settings: RolloutSettings,
    weights: Weights,
    rollout: Rollout,
    *,
    value: Float[Array, "time env"],
    next_value: Float[Array, "time env"],
    log_prob: Float[Array, "time env"] | None = None,
) -> PolicyBatch:
    """Return a rollout's steps with generalised advantages, and lambda-returns as value targets."""
    advantage = gae(
        reward=weights.normaliser.rewards(rollout.reward),
        value=value,
        next_value=next_value,
        discount=settings.gamma * rollout.discount,
        done=rollout.done,
        lambda_=settings.gae_lambda,
    )
    batch = PolicyBatch(rollout.observation, rollout.action, advantage, advantage + value)
    batch = _padded(batch._replace(log_prob=log_prob), rollout.valid)
    return batch._replace(valid=rollout.valid, done=rollout.done, carry=rollout.carry)


def actor_critic_loss(
    settings: PolicySettings,
    batch: PolicyBatch,
    policy: Distribution,
    *,
    value: Float[Array, "*batch"],
    policy_loss: Float[Array, "*batch"],
    entropy_weight: ScalarLike | None = None,
) -> tuple[Float[Array, ""], Figures]:
    """Return the actor's loss, plus the critic's, less an entropy bonus; and the mean of each."""
    actor, entropy = policy_loss.mean(where=batch.valid), policy.entropy().mean(where=batch.valid)
    critic = value_loss(value=value, target=batch.value_target).mean(where=batch.valid)
    entropy_weight = settings.entropy_weight if entropy_weight is None else entropy_weight
    loss = actor + settings.value_weight * critic - entropy_weight * entropy
    if settings.sum_losses:
        loss *= value.size if batch.valid is None else batch.valid.sum()
    return loss, {"policy_loss": actor, "value_loss": critic, "entropy": entropy}


def policy_gradient_loss(
    *, log_prob: Float[Array, "*batch"], advantage: Float[Array, "*batch"]
) -> Float[Array, "*batch"]:
    """Return -log pi(a|s) A, whose gradient is minus the policy gradient (Williams 1992)."""
    return -log_prob * jax.lax.stop_gradient(advantage)


def clipped_surrogate_loss(
    *, ratio: Float[Array, "*batch"], advantage: Float[Array, "*batch"], clip_range: ScalarLike
) -> Float[Array, "*batch"]:
    """Return minus PPO's clipped objective (Schulman et al. 2017, equation 7)."""
    advantage = jax.lax.stop_gradient(advantage)
    clipped_ratio = jnp.clip(ratio, 1 - clip_range, 1 + clip_range)
    return -jnp.minimum(ratio * advantage, clipped_ratio * advantage)


def value_loss(
    *, value: Float[Array, "*batch"], target: Float[Array, "*batch"]
) -> Float[Array, "*batch"]:
    """Return the critic's squared error."""
    return (jax.lax.stop_gradient(target) - value) ** 2


def approx_kl(log_ratio: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
    """Estimate KL(old, new) from log(new / old) of the actions taken: (r - 1) - log r."""
    return jnp.exp(log_ratio) - 1 - log_ratio


def explained_variance(
    *,
    value: Float[Array, "*batch"],
    target: Float[Array, "*batch"],
    valid: Bool[Array, "*batch"] | None = None,
) -> Float[Array, ""]:
    """Return 1 - Var(target - value) / Var(target): 1 for a perfect critic, 0 for a constant one.

    It is NaN, which is logged as a blank, if the targets do not vary.
    """
    variance = target.var(where=valid)
    return jnp.where(variance > 0, 1 - (target - value).var(where=valid) / variance, jnp.nan)


def _padded(steps: Any, valid: Bool[Array, "time env"] | None) -> Any:
    """Put real steps in the invalid rows, so that BatchNorm sees no others."""
    if valid is None:
        return steps
    rows, real = jnp.arange(valid.size).reshape(valid.shape), jnp.argsort(~valid.ravel())
    time, env = jnp.divmod(jnp.where(valid, rows, real[rows % valid.sum()]), valid.shape[1])
    return jax.tree.map(lambda x: x[time, env], steps)
