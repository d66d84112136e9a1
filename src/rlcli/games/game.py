"""What the rest of rlcli knows of a game. This is public, as `rlcli.Game`."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import gymnasium

from rlcli.errors import UserError
from rlcli.games import masks
from rlcli.games.action_log import ActionLog
from rlcli.games.batch import Env, SavableEnvs
from rlcli.games.compiled import CompiledGame
from rlcli.games.gym_envs import CheckedEnv, GymEnvs
from rlcli.games.workers import Workers
from rlcli.plugins.trust import UntrustedRun
from rlcli.settings.fields import Model
from rlcli.settings.network import Images
from rlcli.spaces.spec import EnvSpec


class Game(ABC):
    """A problem as a whole: its spaces, its environments, and what it adds to a run.

    A Gymnasium environment needs none of this. A subclass is for a problem whose environments
    share something, or that hands back more than a policy. It is made as `Game(args)`.
    """

    name: str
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
    offers_mask: bool = False  # whether its environments tell which actions are allowed
    thread_safe: bool = False  # whether its environments may run in threads, side by side
    interleaves: bool = True  # whether they may take turns, and each still follow its own seed
    reproducible: bool = False  # whether rlcli's versions fix its episodes, so scores may be cached
    compiled: CompiledGame | None = None  # its version in JAX
    sources: Mapping[str, int] = {}  # digests of its environments' code, if that is the user's
    simulator: str | None = None  # "mujoco", for which presets have a table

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
        envs = Workers(self._make_group, count, workers) if workers else self._make_group(count)
        return ActionLog(envs, count, period=0)

    def step_each(self, envs: Sequence[Env], actions: Sequence[Any]) -> Iterable[tuple[Any, ...]]:
        """Step environments from `make_env`, and yield what each returns. They may overlap."""
        return (env.step(action) for env, action in zip(envs, actions, strict=True))

    @cached_property
    def spec(self) -> EnvSpec:
        return EnvSpec(self.observation_space, self.action_space, self.frames)

    def observe_as(self, *, images: Images, masked: bool) -> None:
        """Take up the settings `images` and `action_masks`, before any environment is played."""
        if masked and self.spec.actions.continuous:
            raise UserError(f"--action-masks needs discrete actions, not {self.action_space}.")
        if masked and not self.offers_mask:
            raise UserError(
                f"{self.name} has no action mask.\n--action-masks needs {masks.SOURCES}."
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

    def _checked_env(self) -> CheckedEnv:
        return CheckedEnv(self.make_env(), self.name, self.metric_names)

    def _make_group(self, count: int) -> GymEnvs:
        return GymEnvs(self._checked_env, self.spec, count)
