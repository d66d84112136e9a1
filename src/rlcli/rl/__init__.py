"""The pure parts that agents are built from, ours and yours. Every name here is public."""

from rlcli.rl.agent import Agent, Carry, Decision, Figures, Rollout, TrainState
from rlcli.rl.distributions import (
    Categorical,
    Distribution,
    Gaussian,
    MultiCategorical,
    SquashedGaussian,
    apply_mask,
)
from rlcli.rl.episode_buffer import EpisodeBuffer, Episodes
from rlcli.rl.exploration import (
    CorrelatedNoise,
    RepeatedActions,
    choose_action,
    epsilon_greedy,
    sometimes_random,
)
from rlcli.rl.normalisers import Image, Normaliser
from rlcli.rl.novelty import Visits
from rlcli.rl.off_policy import ReplayState, draw, relabel, store, updates_due
from rlcli.rl.offline import Log, cloning_loss, half_from_log
from rlcli.rl.on_policy import (
    PolicyBatch,
    actor_critic_loss,
    approx_kl,
    clipped_surrogate_loss,
    explained_variance,
    gae_batch,
    policy_gradient_loss,
    value_loss,
)
from rlcli.rl.optimisers import (
    COMMON_HYPERPARAMETERS,
    actor_share,
    exponential_schedule,
    final_decay,
    learning_rate,
    linear_decay,
    linear_schedule,
    make_optimiser,
)
from rlcli.rl.priorities import Priorities, importance_weights
from rlcli.rl.replay import Replay, Transitions
from rlcli.rl.returns import discounted_returns, gae, n_step_return, next_values, standardise
from rlcli.rl.targets import (
    Histogram,
    double_q_target,
    q_learning_target,
    q_of,
    quantile_loss,
    soft_update,
    truncated_quantiles,
)
from rlcli.rl.updates import (
    Loss,
    flatten_steps,
    gradient_step,
    loop_updates,
    minibatch_indices,
    scan_updates,
    scan_updates_until,
    take,
    track_observations,
    track_rewards,
)
from rlcli.rl.weights import Variables, Weights, forward, forward_train, init_weights
from rlcli.spaces.actions import BoxActions, DiscreteActions
from rlcli.spaces.masks import mask_of
from rlcli.spaces.multi_discrete import MultiDiscreteActions
from rlcli.spaces.spec import EnvSpec, Observation

__all__ = [
    "COMMON_HYPERPARAMETERS",
    "Agent",
    "BoxActions",
    "Carry",
    "Categorical",
    "CorrelatedNoise",
    "Decision",
    "DiscreteActions",
    "Distribution",
    "EnvSpec",
    "EpisodeBuffer",
    "Episodes",
    "Figures",
    "Gaussian",
    "Histogram",
    "Image",
    "Log",
    "Loss",
    "MultiCategorical",
    "MultiDiscreteActions",
    "Normaliser",
    "Observation",
    "PolicyBatch",
    "Priorities",
    "RepeatedActions",
    "Replay",
    "ReplayState",
    "Rollout",
    "SquashedGaussian",
    "TrainState",
    "Transitions",
    "Variables",
    "Visits",
    "Weights",
    "actor_critic_loss",
    "actor_share",
    "apply_mask",
    "approx_kl",
    "choose_action",
    "clipped_surrogate_loss",
    "cloning_loss",
    "discounted_returns",
    "double_q_target",
    "draw",
    "epsilon_greedy",
    "explained_variance",
    "exponential_schedule",
    "final_decay",
    "flatten_steps",
    "forward",
    "forward_train",
    "gae",
    "gae_batch",
    "gradient_step",
    "half_from_log",
    "importance_weights",
    "init_weights",
    "learning_rate",
    "linear_decay",
    "linear_schedule",
    "loop_updates",
    "make_optimiser",
    "mask_of",
    "minibatch_indices",
    "n_step_return",
    "next_values",
    "policy_gradient_loss",
    "q_learning_target",
    "q_of",
    "quantile_loss",
    "relabel",
    "scan_updates",
    "scan_updates_until",
    "soft_update",
    "sometimes_random",
    "standardise",
    "store",
    "take",
    "track_observations",
    "track_rewards",
    "truncated_quantiles",
    "updates_due",
    "value_loss",
]
