"""What the rest of rlcli knows of a game. This is public, as `rlcli.Game`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

import gymnasium
import numpy as np

from rlcli import plugins
from rlcli.errors import UserError
from rlcli.games.action_log import ActionLog
from rlcli.games.batch import Env, SavableEnvs, TestEnvs
from rlcli.games.compiled import CompiledEnvs
from rlcli.games.copies import Copies, Copy
from rlcli.games.global_random import OwnGenerators
from rlcli.games.reader import MASK_SOURCES, Reader
from rlcli.games.workers import Workers
from rlcli.plugins.trust import UntrustedRun
from rlcli.settings.fields import Model
from rlcli.settings.network import Images
from rlcli.spaces.players import Players, Relations
from rlcli.spaces.spec import EnvSpec

TEST_ROWS = 8


class Game(ABC):
    """A problem as a whole: its spaces, its environments, and what it adds to a run.

    A Gymnasium environment needs none of this. A subclass is for a problem whose environments
    share something, or that hands back more than a policy. It is made as `Game(args)`.
    """

    name: str
    remake: Callable[[], "Game"]  # what a worker calls, to build the game from its name
    observation_space: gymnasium.Space[Any]
    action_space: gymnasium.Space[Any]
    args: Mapping[str, Any] = {}  # every game argument, defaults included, as the run stores them
    frames: int = 0  # along the first axis of each part of an observation, if they are stacked
    metric_names: tuple[str, ...] = ()  # keys of `info` that are logged for each episode
    watched: tuple[str, ...] = ()  # keys of `info` that `display` shows at each step
    steps_per_second: float = 30
    max_steps: int | None = None  # its own time limit
    reward_threshold: float | None = None  # the score at which it counts as solved
    renders: bool = False
    renders_text: bool = False  # in the mode "ansi"
    offers_mask: bool = False  # whether its environments tell which actions are allowed
    thread_safe: bool = False  # whether its environments may run in threads, side by side
    resets_itself: bool = False  # whether its batch does, and so takes a seed only as a whole
    has_fillers: bool = False  # whether that batch has rows that are not valid
    uses_random: bool = True  # whether its code may draw from the global generators
    normalisers: Collection[str] = ()  # what its wrappers would: "observation", "reward"
    constants: Mapping[tuple[Any, ...], Any] = {}  # the parts of an observation that are left out
    compiled: CompiledEnvs | None = None  # its version in JAX
    sources: Mapping[str, int] = {}  # digests of its environments' code, if that is the user's
    simulator: str | None = None  # "mujoco", for which presets have a table
    players: Players | None = None  # if there are several
    sides: tuple[int, ...] = ()  # of each of those, as the run has them

    family: ClassVar[str] = "gymnasium"  # the table of each agent's presets that suits it
    Args: ClassVar[type[Model] | None] = None  # its game arguments, for `rlcli list games`
    wrappable: ClassVar[bool] = True  # whether `make_env` is all that training needs of it
    inherited_args: ClassVar[tuple[str, ...]] = ()  # those that `--init-from` takes from a policy

    def __init__(self, args: Mapping[str, Any]) -> None:
        self.args = args

    @abstractmethod
    def make_env(self, render_mode: str | None = None) -> Env:
        """Make one Gymnasium environment, whose `info` holds the metrics of the episode so far."""

    def make_envs(self, count: int, workers: int, busy_cores: int = 0) -> SavableEnvs:
        """Make the environments of training, in this process or in `workers` others.

        A game with threads of its own leaves `busy_cores` to the learner.
        """
        seeds = np.random.randint(2**31, size=count).tolist()  # for what they draw as they are made
        if not workers:
            return ActionLog(self.training_copies(seeds), count, period=0)
        recipe = partial(
            _copies_in_worker, self.remake, self.spec, self.metric_keys, self.constants
        )
        return ActionLog(Workers(recipe, seeds, workers), count, period=0)

    def make_test_envs(self, count: int, seed: int, render_mode: str | None = None) -> TestEnvs:
        """Make the environments of evaluation."""
        return self.copies([seed] * count, render_mode, overlapping=self.thread_safe)

    def test_rows(self, training_envs: int) -> int:
        """Return the size of evaluation's batch. It is fixed, so that sums always round alike.

        A game that may keep something from one episode to the next plays them all on one copy.
        """
        return TEST_ROWS if self.follows_seed else 1

    def copies(
        self, seeds: Sequence[int], render_mode: str | None = None, *, overlapping: bool = False
    ) -> Copies:
        """Return a batch of `make_env`'s environments, with a row for each seed."""
        step_each = self.step_each if overlapping else None
        make_env = partial(self.make_env, render_mode) if render_mode else self.make_env
        return Copies(
            lambda row: self.copy(make_env, seeds[row]), self.reader(len(seeds)), step_each
        )

    def training_copies(self, seeds: Sequence[int]) -> Copies:
        return self.copies(seeds).made()

    def copy(self, make_env: Callable[[], Any], seed: int) -> Copy:
        own = OwnGenerators(seed) if self.uses_random and not self.follows_seed else None
        return Copy(make_env, own, plugins.short(self.name))

    def reader(self, count: int) -> Reader:
        return Reader(plugins.short(self.name), self.spec, count, self.metric_keys, self.constants)

    @property
    def follows_seed(self) -> bool:
        """Whether each episode is known to depend on nothing but its seed and its actions."""
        return self.thread_safe

    @cached_property
    def metric_keys(self) -> Sequence[str]:
        return self.metric_names

    def step_each(self, envs: Sequence[Env], actions: Sequence[Any]) -> Iterable[tuple[Any, ...]]:
        """Step environments from `make_env`, and yield what each returns. They may overlap."""
        return (env.step(action) for env, action in zip(envs, actions, strict=True))

    @cached_property
    def spec(self) -> EnvSpec:
        return EnvSpec(self.observation_space, self.action_space, self.frames, players=self.players)

    @property
    def has_opponents(self) -> bool:
        return len(set(self.sides)) > 1

    @property
    def relations(self) -> Relations:
        """What the game itself shows of how its players stand to each other."""
        return Relations()

    @property
    def has_mask(self) -> bool:
        return self.offers_mask or self.spec.observes_mask

    def observe_as(self, *, images: Images, masked: bool) -> None:
        """Take up the settings `images` and `action_masks`, before any environment is played."""
        if masked and self.spec.actions.continuous:
            raise UserError(f"--action-masks needs discrete actions, not {self.action_space}.")
        if masked and not self.has_mask:
            raise UserError(
                f"{self.name} has no action mask.\n--action-masks needs {MASK_SOURCES}."
            )
        self.spec = self.spec.under(images=images, masked=masked)
        self.compiled = self.compiled and self.compiled._replace(spec=self.spec)

    @cached_property
    def action_names(self) -> tuple[str, ...]:
        return self.spec.actions.names()

    @property
    def protocol(self) -> str:
        """The game arguments in a sentence."""
        return ", ".join([self.name, *(f"{key}={value}" for key, value in self.args.items())])

    def callbacks(self) -> Sequence[Any]:
        """Return the callbacks that every run of this game gets, afresh for each seed."""
        return ()

    @classmethod
    def preset(cls, agent: str, name: str) -> Mapping[str, Any]:
        """Return the game's own values for an agent, which lie over that agent's preset."""
        return {}

    @classmethod  # noqa: B027
    def check_stored(cls, args: Mapping[str, Any], received: UntrustedRun) -> None:
        """Raise `UserError` if these arguments, which a run stored, would execute something."""

    def use_copies(self, runs: Sequence[Path], changed: Collection[str]) -> None:  # noqa: B027
        """Read what these runs keep of the game's files, unless its argument was `changed`."""


def _copies_in_worker(
    remake: Callable[[], Game], spec: EnvSpec, keys: Sequence[str], constants: Any, seeds: list[int]
) -> Copies:
    game = remake()
    game.spec, game.metric_keys, game.constants = spec, keys, constants
    return game.training_copies(seeds)
