"""Atari environments on ale-py's vector emulator: many for training, one for playing."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from ale_py import ALEInterface, LoggerMode
from ale_py.vector_env import AtariVectorEnv
from jaxtyping import Bool, Int, UInt8

from rlcli.games.action_log import ActionLog
from rlcli.games.adapters.atari_args import AtariArgs
from rlcli.games.batch import LOST_LIFE, Env, Steps
from rlcli.games.game import Game
from rlcli.system.process import cores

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

    The vector emulator cannot render. So to render, another in full colour is given the same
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
        self.in_colour = emulators(rom, 1, args, screen=True) if render_mode else None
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
        if self.in_colour:
            self.screen = self.in_colour.reset(seed=seed)[0][0, 0]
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
        if self.in_colour:
            self.screen = self.in_colour.step(actions)[0][0, 0]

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
        if self.in_colour:
            self.in_colour.close()


V5 = re.compile(r"ALE/(.*)-v5", re.IGNORECASE)
V5_STICKY_ACTIONS = 0.25
SEED_PERIOD = 5_000  # steps; a reset with a seed takes 15 times as long as one without

ALEInterface.setLoggerMode(LoggerMode.Error)


class AtariName(NamedTuple):
    """`Pong` and `ALE/Pong-v5` are two names with one `title`."""

    name: str
    title: str


@cache
def roms() -> dict[str, str]:
    """Return the ROM of each one-player game, by the game's name."""
    return {
        match[1]: spec.kwargs["game"]
        for name, spec in sorted(gymnasium.registry.items())
        if (match := V5.fullmatch(name))
    }


def find(name: str) -> AtariName | None:
    """Look a game up. `PongNoFrameskip-v4`, which peers wrap as we do, means `Pong`."""
    name = name.removeprefix("ale_py:")
    v5 = V5.fullmatch(name)
    letters = re.sub(r"noframeskip-v4$|[-_ ]", "", (v5[1] if v5 else name).lower())
    for game in roms():
        if game.lower() == letters:
            return AtariName(f"ALE/{game}-v5" if v5 else game, title=game)
    return None


def spellings(like: str) -> list[str]:
    """Return every game's name, in the form that `like` seems to aim at."""
    return [f"ALE/{game}-v5" if like.upper().startswith("ALE/") else game for game in roms()]


class Atari(Game):
    """An Atari game on ale-py's vector emulator, with the usual preprocessing."""

    family, Args, metric_names = "atari", AtariArgs, METRICS
    renders = thread_safe = True

    def __init__(self, args: Mapping[str, Any], name: AtariName) -> None:
        implied = {"sticky_actions": V5_STICKY_ACTIONS} if V5.fullmatch(name.name) else {}
        self.options = options = AtariArgs.parse({**implied, **args}, "game argument")
        self.name, self.rom = name.name, roms()[name.title]
        self.args = options.model_dump(mode="json")
        self.frames = options.stack
        self.observation_space = gymnasium.spaces.Box(
            0, 255, (options.stack, *options.frame_size), np.uint8
        )
        actions = emulators(self.rom, 1, options).ale.get_action_set()
        self.action_space = gymnasium.spaces.Discrete(len(actions))
        self.action_names = tuple(action.name for action in actions)
        self.steps_per_second = FRAMES_PER_SECOND / options.frame_skip
        self.max_steps = math.ceil(options.max_frames / options.frame_skip)

    @property
    def protocol(self) -> str:
        return _describe(self.options)

    def make_envs(self, count: int, workers: int, busy_cores: int = 0) -> ActionLog:
        """Make them on the emulator's own threads, one for each free core. It needs no workers."""
        threads = int(np.clip(cores() - busy_cores, 1, count))
        return ActionLog(AtariEnvs(self.rom, count, self.options, threads), count, SEED_PERIOD)

    def make_env(self, render_mode: str | None = None) -> AtariEnv:
        return AtariEnv(self.rom, self.options, render_mode)

    def step_each(self, envs: Sequence[Any], actions: Sequence[Any]) -> list[tuple[Any, ...]]:
        """Start them all before waiting for any: each emulator has a thread of its own."""
        for env, action in zip(envs, actions, strict=True):
            env.send(action)
        return [env.receive() for env in envs]


def _describe(options: AtariArgs) -> str:
    height, width = options.frame_size
    sticky, whole = options.sticky_actions, options.max_frames >= AtariArgs().max_frames
    return (
        f"{options.stack} grey frames of {height}x{width}, frame skip {options.frame_skip}, "
        f"a random start of under {max(options.noops, 2)} frames, "
        f"{f'sticky actions {sticky:g}' if sticky else 'no sticky actions'}, "
        f"{'whole games' if whole else f'games of at most {options.max_frames:,} frames'}"
    )
