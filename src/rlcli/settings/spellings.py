"""Other names that people give a setting: American spellings, and Stable-Baselines3's."""

from collections.abc import Collection

BRITISH = {
    "normaliz": "normalis",
    "standardiz": "standardis",
    "optimiz": "optimis",
    "initializ": "initialis",
    "centered": "centred",
    "center": "centre",
}
# For each of their names, ours: the first that the agent has.
STABLE_BASELINES = {
    name: ours.split()
    for names, ours in {
        "env env_id": "game",
        "env_kwargs": "game_arg game_args",
        "env_wrapper": "wrapper wrappers",
        "total_timesteps n_timesteps timesteps": "steps",
        "n_envs num_envs": "envs",
        "vec_env": "workers",
        "n_steps": "n_step rollout_steps",
        "n_epochs": "update_epochs",
        "lr": "learning_rate",
        "ent_coef": "entropy_weight initial_temperature",
        "vf_coef": "value_weight",
        "max_grad_norm": "max_gradient_norm",
        "normalise_advantage": "standardise",
        "normalise norm_obs": "normalise_input",
        "norm_reward": "reward",
        "buffer_size": "replay_size",
        "learning_starts": "warmup_steps",
        "train_freq gradient_steps": "update_steps",
        "target_update_interval": "target_steps policy_delay",
        "exploration_fraction": "epsilon_steps",
        "exploration_initial_eps": "epsilon_start",
        "exploration_final_eps": "epsilon_end",
        "target_policy_noise": "target_noise",
        "n_quantiles": "quantiles",
        "top_quantiles_to_drop_per_net": "dropped_quantiles",
        "net_arch policy_kwargs": "hidden",
        "activation_fn": "activation",
        "log_std_init": "initial_std",
        "lstm_hidden_size": "lstm_size",
        "features_extractor_class": "torso",
        "eval_freq": "epoch_steps",
        "n_eval_episodes eval_episodes": "validation_episodes episodes",
        "save_freq": "checkpoint_epochs",
        "tensorboard_log log_folder": "out",
        "trained_agent": "init_from",
        "deterministic": "greedy",
    }.items()
    for name in names.split()
}


def british(word: str) -> str:
    for american, ours in BRITISH.items():
        word = word.replace(american, ours)
    return word


def our_name(name: str, known: Collection[str]) -> str | None:
    """Return which of the `known` names stands for one of Stable-Baselines3's, if any does."""
    return next((ours for ours in STABLE_BASELINES.get(british(name), ()) if ours in known), None)
