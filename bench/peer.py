"""One training run of a peer, with the RL Zoo's settings. It runs in the peers' environment.

    python bench/peer.py PEER AGENT GAME '{"steps": 1000, ...}'

The last line printed is JSON: the clock as it `began` to build its agent and as it `ended`, its
`marks` of [clock, step] in training, and the `score` of its last policy on fresh episodes.
"""

import importlib
import json
import runpy
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

TEST_SEED = 1_000_000


def decaying(start: float) -> Callable[[float], float]:
    return lambda left: start * left


ZOO: dict[tuple[str, str], dict[str, Any]] = {
    ("dqn", "Pong"): {
        "learning_rate": 1e-4,
        "buffer_size": 100_000,
        "learning_starts": 100_000,
        "batch_size": 32,
        "train_freq": 4,
        "target_update_interval": 1_000,
        "exploration_fraction": 0.1,
        "exploration_final_eps": 0.01,
    },
    ("dqn", "CartPole-v1"): {
        "learning_rate": 2.3e-3,
        "buffer_size": 100_000,
        "learning_starts": 1_000,
        "batch_size": 64,
        "train_freq": 256,
        "gradient_steps": 128,
        "target_update_interval": 10,
        "exploration_fraction": 0.16,
        "exploration_final_eps": 0.04,
        "policy_kwargs": {"net_arch": [256, 256]},
    },
    ("dqn", "highway_env:highway-fast-v0"): {  # from highway-env's own documentation
        "learning_rate": 5e-4,
        "buffer_size": 15_000,
        "learning_starts": 200,
        "batch_size": 32,
        "gamma": 0.8,
        "train_freq": 1,
        "target_update_interval": 50,
        "policy_kwargs": {"net_arch": [256, 256]},
    },
    ("ppo", "CartPole-v1"): {
        "envs": 8,
        "n_steps": 32,
        "batch_size": 256,
        "n_epochs": 20,
        "gamma": 0.98,
        "gae_lambda": 0.8,
        "learning_rate": decaying(1e-3),
        "clip_range": decaying(0.2),
    },
    ("ppo", "LunarLander-v3"): {
        "envs": 16,
        "n_steps": 1_024,
        "batch_size": 64,
        "n_epochs": 4,
        "gamma": 0.999,
        "gae_lambda": 0.98,
        "ent_coef": 0.01,
    },
    ("ppo", "own"): {  # rlcli's defaults
        "envs": 16,
        "n_steps": 64,
        "batch_size": 128,
        "n_epochs": 10,
        "gamma": 0.96,
        "learning_rate": decaying(1e-3),
    },
    ("sac", "HalfCheetah-v5"): {"learning_starts": 10_000},
}


def baselines(
    peer: str,
    agent: str,
    game: str,
    *,
    steps: int,
    episodes: int,
    seed: int = 0,
    warmup_steps: int | None = None,
    max_seconds: float = float("inf"),
    defaults: bool = False,
) -> dict[str, Any]:
    """Stable-Baselines3, or SBX, which has its interface."""
    from gymnasium.wrappers import RescaleAction
    from stable_baselines3.common.env_util import make_atari_env, make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

    file, _, name = game.partition(".py:")

    def make(count: int, seed: int) -> Any:
        if name:  # with rlcli's normalisers, and actions from -1 to 1
            cls = runpy.run_path(f"{file}.py")[name]
            envs = make_vec_env(lambda: RescaleAction(cls(), -1, 1), count, seed=seed)
            return VecNormalize(envs)
        if game != "Pong":
            return make_vec_env(game, count, seed=seed)
        return VecFrameStack(make_atari_env("ale_py:PongNoFrameskip-v4", count, seed=seed), 4)

    algorithm = getattr(importlib.import_module(peer), agent.upper())
    imported = time.time()
    settings = {} if defaults else dict(ZOO[agent, "own" if name else game])
    settings |= {"learning_starts": warmup_steps} if warmup_steps else {}
    envs = make(settings.pop("envs", 1), seed)
    policy = "CnnPolicy" if game == "Pong" else "MlpPolicy"
    model = algorithm(policy, envs, seed=seed, **settings)
    began, marks = time.time(), []

    def mark(*_: Any) -> bool:
        marks.append((time.time(), model.num_timesteps))
        return marks[-1][0] - began < max_seconds

    model.learn(steps, callback=mark)
    mark()
    with tempfile.TemporaryDirectory() as folder:
        model.save(f"{folder}/model")
    ended = time.time()
    tested = make(1, TEST_SEED)
    if name:
        tested.obs_rms, tested.training = envs.obs_rms, False
    score, _ = evaluate_policy(model, tested, episodes)
    kept = marks[:: max(len(marks) // 200, 1)] + marks[-1:]
    return {"began": imported, "ended": ended, "marks": kept, "score": float(score)}


def rejax_ppo(game: str, *, steps: int, episodes: int, seeds: int) -> dict[str, Any]:
    """It has no schedules, so its rate and clip range stay at the Zoo's first values."""
    import jax
    from rejax import PPO
    from rejax.evaluate import evaluate

    ppo = PPO.create(
        env=game,
        agent_kwargs={"activation": "tanh"},
        total_timesteps=steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
        num_envs=8,
        num_steps=32,
        num_minibatches=1,
        num_epochs=20,
        gamma=0.98,
        gae_lambda=0.8,
        learning_rate=1e-3,
        ent_coef=0.0,
        max_grad_norm=0.5,
    ).replace(eval_callback=lambda *_: ())

    def over_seeds(function: Callable[[Any], Any]) -> Any:
        return jax.jit(jax.vmap(function) if seeds > 1 else function)

    def score(state: Any) -> Any:
        key = jax.random.PRNGKey(TEST_SEED)
        return evaluate(ppo.make_act(state), key, ppo.env, ppo.env_params, episodes, 500)[1]

    keys = jax.random.split(jax.random.PRNGKey(0), seeds).squeeze()
    began = time.time()
    train = over_seeds(ppo.train).lower(keys).compile()
    compiled = time.time()
    states, _ = jax.block_until_ready(train(keys))
    ended = time.time()
    marks = [(compiled, 0), (ended, steps)]
    mean = float(over_seeds(score)(states).mean())
    return {"began": began, "ended": ended, "marks": marks, "score": mean}


def rltools_sac(game: str, *, steps: int, episodes: int) -> dict[str, Any]:
    """rl-tools at its own settings, less its evaluations, on Gymnasium's environment."""
    import gymnasium
    import numpy as np
    from rltools import SAC

    def make(seed: int = 0) -> Any:
        env = gymnasium.wrappers.RescaleAction(gymnasium.make(game), -1, 1)
        env.reset(seed=seed)
        return env

    def score(seed: int) -> float:
        env, total, over = make(), 0.0, False
        observation, _ = env.reset(seed=seed)
        while not over:
            observation, reward, *endings, _ = env.step(np.array(state.action(observation)))
            total, over = total + reward, any(endings)
        return float(total)

    began = time.time()
    state = SAC(make, STEP_LIMIT=steps, enable_evaluation=False).State(0)
    compiled = time.time()
    while not state.step():
        pass
    ended = time.time()
    mean = sum(map(score, range(TEST_SEED, TEST_SEED + episodes))) / episodes
    return {"began": began, "ended": ended, "marks": [(compiled, 0), (ended, steps)], "score": mean}


def maskable_ppo(game: str, *, steps: int, episodes: int) -> dict[str, Any]:
    """sb3-contrib's MaskablePPO, which makes both players' moves. Its score is against random."""
    import gymnasium
    import numpy as np
    import pettingzoo
    import torch
    from sb3_contrib import MaskablePPO
    from stable_baselines3.common.env_util import make_vec_env

    class Moves(gymnasium.Env):
        def __init__(self) -> None:
            self.game = pettingzoo.make("aec", game.partition(":")[2])
            player = self.game.possible_agents[0]
            self.observation_space = self.game.observation_space(player)["observation"]
            self.action_space = self.game.action_space(player)

        def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
            self.game.reset(seed=seed)
            self.seen = self.game.last()[0]
            return self.seen["observation"], {}

        def step(self, action: int) -> Any:
            mover = self.game.agent_selection
            self.game.step(action)
            self.seen, _, terminated, truncated, _ = self.game.last()
            return self.seen["observation"], self.game.rewards[mover], terminated, truncated, {}

        def action_masks(self) -> Any:
            return self.seen["action_mask"]

    def score(number: int) -> float:
        (seen, _), is_its_turn, over = env.reset(seed=number), number % 2, False
        while not over:
            mask = env.action_masks()
            own = model.predict(seen, action_masks=mask, deterministic=True)[0]
            action = own if is_its_turn else chance.choice(np.flatnonzero(mask))
            (seen, reward, over, *_), is_its_turn = env.step(int(action)), not is_its_turn
        return float(-reward if is_its_turn else reward)

    began, marks, env, chance = time.time(), [], Moves(), np.random.default_rng(TEST_SEED)
    network = {"net_arch": [128, 128], "activation_fn": torch.nn.ReLU}
    sizes = {"n_steps": 32, "batch_size": 256, "n_epochs": 4, "policy_kwargs": network}
    model = MaskablePPO("MlpPolicy", make_vec_env(Moves, 32), seed=0, **sizes)
    model.learn(steps, lambda *_: marks.append((time.time(), model.num_timesteps)) or True)
    ended, mean = time.time(), sum(map(score, range(episodes))) / episodes
    return {"began": began, "ended": ended, "marks": marks[::32], "score": mean}


def d3rlpy_iql(game: str, *, steps: int, episodes: int, data: str) -> dict[str, Any]:
    """d3rlpy's IQL at rlcli's sizes, on a log that logs.py wrote."""
    import d3rlpy
    import numpy as np
    from d3rlpy import preprocessing

    file, _, name = game.rpartition(":")
    env, rows = runpy.run_path(file)[name](), np.genfromtxt(data, str, delimiter=",")[1:]
    numbers, endings = rows[:, 1:-2].astype("f4"), rows[:, -2:].T == "True"
    layers = d3rlpy.models.VectorEncoderFactory([128, 128])
    began, marks = time.time(), []
    iql = d3rlpy.algos.IQLConfig(
        **{f"{part}_encoder_factory": layers for part in ("actor", "critic", "value")},
        batch_size=256,
        gamma=0.96,
        observation_scaler=preprocessing.StandardObservationScaler(),
        action_scaler=preprocessing.MinMaxActionScaler(),
        reward_scaler=preprocessing.StandardRewardScaler(),
    ).create()
    iql.fit(
        d3rlpy.dataset.MDPDataset(numbers[:, :-2], numbers[:, -2:-1], numbers[:, -1], *endings),
        n_steps=steps,
        n_steps_per_epoch=steps,
        logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
        show_progress=False,
        callback=lambda _, __, step: marks.append((time.time(), step)),
    )
    ended, _ = time.time(), env.reset(seed=TEST_SEED)
    score = d3rlpy.metrics.evaluate_qlearning_with_environment(iql, env, episodes)
    return {"began": began, "ended": ended, "marks": marks[::100], "score": score}


if __name__ == "__main__":
    peer, agent, game, text = sys.argv[1:]
    others = {"rejax": rejax_ppo, "rltools": rltools_sac}
    others |= {"sb3_contrib": maskable_ppo, "d3rlpy": d3rlpy_iql}
    train = others.get(peer, partial(baselines, peer, agent))
    print(json.dumps(train(game, **json.loads(text))))
