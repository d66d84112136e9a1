"""The Atari games, by name."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from ale_py import ALEInterface, LoggerMode

from rlcli.games.atari.envs import FRAMES_PER_SECOND, METRICS, AtariEnv, AtariEnvs, emulators
from rlcli.games.atari.settings import AtariArgs
from rlcli.games.game import Game
from rlcli.games.journal import Journal
from rlcli.process import cores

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
    renders = thread_safe = reproducible = True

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

    def make_envs(self, count: int, workers: int, busy_cores: int = 0) -> Journal:
        """Make them on the emulator's own threads, one for each free core. It needs no workers."""
        threads = int(np.clip(cores() - busy_cores, 1, count))
        return Journal(AtariEnvs(self.rom, count, self.options, threads), count, SEED_PERIOD)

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
