"""Optuna with Stable-Baselines3's PPO, on the trials of a finished search of `rlcli tune ppo`.

    python bench/peer_search.py SEARCH

It runs in the peers' environment, with a process on each core, and has that search's settings,
validations and pruner. It prints JSON: the `steps` of all trials, and the best one's `score`.
"""

import json
import multiprocessing
import os
import sys
import tomllib
from pathlib import Path
from typing import Any

import optuna
import torch
from optuna.storages.journal import JournalFileBackend, JournalStorage
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy


def study_in(journal: Path, steps: int) -> optuna.Study:
    return optuna.create_study(
        storage=JournalStorage(JournalFileBackend(str(journal))),
        study_name="rlcli",
        direction="maximize",
        pruner=optuna.pruners.MedianPruner(5, n_warmup_steps=steps // 3),
        load_if_exists=True,
    )


def settings_of(search: Path, number: int) -> dict[str, Any]:
    return tomllib.loads((search / f"trials/trial-{number}/config.toml").read_text("utf-8"))


def objective(search: Path, trial: optuna.Trial) -> float:
    ours = settings_of(search, trial.number)
    model = PPO(
        "MlpPolicy",
        make_vec_env(ours["game"], ours["envs"], seed=ours["seed"]),
        n_steps=ours["rollout_steps"],
        n_epochs=ours["update_epochs"],
        ent_coef=ours["entropy_weight"],
        device="cpu",
        **{key: ours[key] for key in ("learning_rate", "gamma", "gae_lambda", "clip_range")},
        **{key: ours[key] for key in ("batch_size", "seed")},
    )
    episodes = ours["validation_episodes"]
    validation = make_vec_env(ours["game"], episodes, seed=1_000_000)
    for end in range(ours["epoch_steps"], ours["steps"] + 1, ours["epoch_steps"]):
        model.learn(end - model.num_timesteps, reset_num_timesteps=False)
        score = float(evaluate_policy(model, validation, episodes)[0])
        trial.report(score, model.num_timesteps)
        if trial.number and end < ours["steps"] and trial.should_prune():
            raise optuna.TrialPruned
    return score


def work(search: Path, steps: int) -> None:
    torch.set_num_threads(1)
    study_in(search / "peer.log", steps).optimize(lambda x: objective(search, x), n_trials=1)


if __name__ == "__main__":
    search = Path(sys.argv[1])
    steps, trials = settings_of(search, 0)["steps"], len(list(search.glob("trials/*")))
    study = study_in(search / "peer.log", steps)
    with multiprocessing.Pool(len(os.sched_getaffinity(0))) as pool:
        pool.starmap(work, [(search, steps)] * trials, chunksize=1)
    played = sum(trial.last_step for trial in study.trials)
    print(json.dumps({"steps": played, "score": study.best_value}))
