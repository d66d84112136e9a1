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
from rlcli.rl.exploration import CorrelatedNoise, choose_action, epsilon_greedy, sometimes_random
from rlcli.rl.hindsight import relabel
from rlcli.rl.histograms import Histogram
from rlcli.rl.image import Image
from rlcli.rl.losses import (
    approx_kl,
    clipped_surrogate_loss,
    explained_variance,
    policy_gradient_loss,
    quantile_loss,
    value_loss,
)
from rlcli.rl.normalisers import Normaliser
from rlcli.rl.off_policy import ReplayState, draw, store, updates_due
from rlcli.rl.optimisers import COMMON_HYPERPARAMETERS, make_optimiser
from rlcli.rl.priorities import Priorities, importance_weights
from rlcli.rl.replay import Replay, Transitions
from rlcli.rl.returns import discounted_returns, gae, n_step_return, next_values, standardise
from rlcli.rl.schedules import exponential_schedule, linear_decay, linear_schedule
from rlcli.rl.targets import (
    double_q_target,
    q_learning_target,
    q_of,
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
    "Loss",
    "MultiCategorical",
    "MultiDiscreteActions",
    "Normaliser",
    "Observation",
    "Priorities",
    "Replay",
    "ReplayState",
    "Rollout",
    "SquashedGaussian",
    "TrainState",
    "Transitions",
    "Variables",
    "Weights",
    "apply_mask",
    "approx_kl",
    "choose_action",
    "clipped_surrogate_loss",
    "discounted_returns",
    "double_q_target",
    "draw",
    "epsilon_greedy",
    "explained_variance",
    "exponential_schedule",
    "flatten_steps",
    "forward",
    "forward_train",
    "gae",
    "gradient_step",
    "importance_weights",
    "init_weights",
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
    "truncated_quantiles",
    "updates_due",
    "value_loss",
]
