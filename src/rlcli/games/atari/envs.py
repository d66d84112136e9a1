"""Atari environments on ale-py's vector emulator: many for training, one for playing."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from ale_py.vector_env import AtariVectorEnv
from jaxtyping import Bool, Int, UInt8

from rlcli.games.atari.settings import AtariArgs
from rlcli.games.interface import LOST_LIFE, Env, Steps

METRICS = ("points_won", "points_lost", "lives_lost")
FRAMES_PER_SECOND = 60
SCREEN = (210, 160)
SEEDS = 2**31  # the emulator takes seeds below this


def emulators(
    rom: str, count: int, args: AtariArgs, *, threads: int = 1, screen: bool = False
) -> AtariVectorEnv:
    """Make emulators that give a small grey frame a step or, with `screen`, a full colour one."""
    height, width = SCREEN if screen else args.frame_size
    return AtariVectorEnv(
        rom,
        count,
        num_threads=threads,
        img_height=height,
        img_width=width,
        grayscale=not screen,
        stack_num=1,  # its own stacks start with black frames, which centring makes huge inputs
        frameskip=args.frame_skip,
        maxpool=args.frame_skip > 1,
        noop_max=args.noops,
        repeat_action_probability=args.sticky_actions,
        max_num_frames_per_episode=args.max_frames,
        reward_clipping=False,
    )


class AtariEnvs:
    """Games that step together, on the emulator's own threads."""

    def __init__(self, rom: str, count: int, args: AtariArgs, threads: int = 1) -> None:
        self.emulators, self.args = emulators(rom, count, args, threads=threads), args
        self.observation = np.zeros((count, args.stack, *args.frame_size), np.uint8)
        self.lives = np.zeros(count, np.int32)
        self.metrics = np.zeros((len(METRICS), count))

    def reset(
        self, which: Bool[np.ndarray, "env"], seeds: Sequence[int] | None = None
    ) -> UInt8[np.ndarray, "env stack height width"]:
        seed = None if seeds is None else np.array(seeds)
        frames: np.ndarray
        frames, info = self.emulators.reset(seed=seed, options={"reset_mask": which})
        self.observation = np.where(which[:, None, None, None], frames, self.observation)
        self.lives = np.where(which, info["lives"], self.lives)
        self.metrics = np.where(which, 0, self.metrics)
        return self.observation.copy()

    def step(self, actions: Int[np.ndarray, "env"]) -> Steps:
        self.emulators.send(actions)
        return self.receive()

    def receive(self) -> Steps:
        """Wait for the step whose actions were sent to the emulators."""
        frames, reward, terminated, truncated, info = self.emulators.recv()
        self.observation = np.concatenate([self.observation[:, 1:], frames], axis=1)
        lives_lost, self.lives = np.maximum(self.lives - info["lives"], 0), info["lives"]
        self.metrics = self.metrics + np.maximum([reward, -reward, lives_lost], 0)
        no_value = terminated | ((lives_lost > 0) & self.args.life_ends_bootstrap)
        return Steps(
            observation=self.observation.copy(),
            reward=reward.astype(float),
            terminated=terminated,
            truncated=truncated & ~terminated,
            discount=(~no_value).astype(np.float32),
            metrics=dict(zip(METRICS, self.metrics, strict=True)),
        )

    def close(self) -> None:
        self.emulators.close()


class AtariEnv(Env):
    """One game as the agent sees it.

    The vector emulator cannot render. So to render, a twin in full colour is given the same
    seeds and actions, and thereby plays the same game.
    """

    def __init__(self, rom: str, args: AtariArgs, render_mode: str | None = None) -> None:
        if render_mode not in (None, "rgb_array"):
            raise ValueError(f"render_mode is None or 'rgb_array', not {render_mode!r}")
        self.metadata = {
            "render_modes": ["rgb_array"],
            "render_fps": FRAMES_PER_SECOND / args.frame_skip,
        }
        self.render_mode, self.stacked_frames = render_mode, args.stack
        self.envs = AtariEnvs(rom, 1, args)
        self.twin = emulators(rom, 1, args, screen=True) if render_mode else None
        self.screen: np.ndarray | None = None
        self.playing = False
        self.observation_space = gymnasium.spaces.Box(
            0, 255, self.envs.observation.shape[1:], np.uint8
        )
        self.action_space = self.envs.emulators.single_action_space

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        seed = int(self.np_random.integers(SEEDS))
        self.playing = True
        if self.twin:
            self.screen = self.twin.reset(seed=seed)[0][0, 0]
        return self.envs.reset(np.ones(1, bool), [seed])[0], dict.fromkeys(METRICS, 0.0)

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.send(action)
        return self.receive()

    def send(self, action: int) -> None:
        """Begin a step, which the emulator plays in its own thread."""
        if not self.playing:
            raise gymnasium.error.ResetNeeded("No episode is under way: call reset().")
        if not self.action_space.contains(action):  # it would hang the emulator
            raise ValueError(f"{action!r} is not an action of {self.action_space}")
        actions = np.array([action], np.int32)
        self.envs.emulators.send(actions)
        if self.twin:
            self.screen = self.twin.step(actions)[0][0, 0]

    def receive(self) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        """Wait for that step, and return what `step` does."""
        steps = self.envs.receive()
        terminated, truncated = bool(steps.terminated[0]), bool(steps.truncated[0])
        self.playing = not (terminated or truncated)
        info = {name: float(values[0]) for name, values in steps.metrics.items()}
        if not (terminated or steps.discount[0]):
            info[LOST_LIFE] = True
        return steps.observation[0], float(steps.reward[0]), terminated, truncated, info

    def get_action_meanings(self) -> list[str]:
        return [action.name for action in self.envs.emulators.ale.get_action_set()]

    def render(self) -> Any:
        return self.screen

    def close(self) -> None:
        self.envs.close()
        if self.twin:
            self.twin.close()
