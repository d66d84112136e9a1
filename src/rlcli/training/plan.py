"""A run that can start on this machine. Nothing here changes a file."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

from rlcli import rl
from rlcli.agents.adapter import AgentAdapter
from rlcli.agents.check import check_agent
from rlcli.games.compiled import CompiledGame
from rlcli.games.game import Game
from rlcli.games.goals import goals_of
from rlcli.networks import Torso
from rlcli.plugins import Plugin
from rlcli.runs import folder
from rlcli.runs.parts import Parts
from rlcli.runs.states import SavedState
from rlcli.settings import layers
from rlcli.settings.common import SeedCount, Settings
from rlcli.system import process
from rlcli.system.devices import pick_device, refuse_64_bits
from rlcli.training.config import Resolved, resolve
from rlcli.training.memory import check_memory
from rlcli.training.preflight import preflight

Program = TypeVar("Program")


class Plan(NamedTuple):
    settings: Settings
    game: Game
    protocol: str  # asked for early, because a game may then read its files, or refuse them
    agent: AgentAdapter
    device: Any
    out: Path | None
    callbacks: Sequence[Plugin] = ()
    parts: Parts = Parts()  # as the user gave them
    start: rl.Weights | None = None  # from --init-from
    seed_count: int | None = None  # as --seeds gave it
    saved: SavedState | None = None  # to go on from
    ended_by_callback: Collection[int] = ()  # the seeds in that state which stay so
    cores: int = 1  # that its threads are made for; their number decides how sums round
    room: int = 1  # how many like it the free memory holds
    notices: Sequence[str] = ()  # of what may keep the game from being learned
    programs: dict[tuple[str, int, int], Any] | None = None  # see `shared`

    @property
    def seeds(self) -> Sequence[int]:
        return range(self.settings.seed, self.settings.seed + (self.seed_count or 1))

    @property
    def compiled(self) -> CompiledGame | None:
        """The game in JAX, if that is what training plays."""
        return self.game.compiled if self.settings.compiled and not self.settings.workers else None

    @property
    def folders(self) -> dict[int, Path]:
        assert self.out
        out = self.out
        return {seed: folder.of_seed(out, seed) if self.seed_count else out for seed in self.seeds}

    def shared(self, name: str, program: Program) -> Program:
        """Return the program of this name that an earlier run left, and else keep this one.

        Runs that differ only in their seed and their agent's `hyperparameters` have the same
        `programs`, and so trace nothing again.
        """
        key = name, self.cores, len(self.seeds)  # the last two decide its devices
        return program if self.programs is None else self.programs.setdefault(key, program)

    def only(self, seed: int) -> Self:
        """Return the plan for one of its seeds, as an ordinary run in that seed's folder."""
        settings = self.settings.model_copy(update={"seed": seed})
        return self._replace(settings=settings, seed_count=None, out=self.folders[seed])

    def groups(self, root: Path) -> list[Self]:
        """Return the plans to train in turn: all seeds together on a compiled game, else each."""
        placed = self._replace(out=root)
        return [placed] if self.compiled else list(map(placed.only, self.seeds))


def make_plan(
    agent: Any,
    flags: layers.Values,
    *,
    out: Path | None = None,
    config: Path | None = None,
    seeds: int | str | None = None,
) -> Plan:
    """Check all that the user asked for, and return the plan of a new run."""
    resolved = resolve(agent, flags, config)
    settings, seed_count = resolved.settings, SeedCount.parse({"seeds": seeds}, "option").seeds
    settings.changed(seed=settings.seed + (seed_count or 1) - 1)  # the last seed must be valid too
    if out:
        folder.check_free(out, settings.seed, seed_count)
    return plan_of(resolved, out, seed_count)._replace(notices=preflight(resolved))


def plan_of(
    resolved: Resolved, out: Path | None, seed_count: int | None, here: bool = True
) -> Plan:
    """Build the agent, and check it. Unless it is to train `here`, it need not fit this machine."""
    settings, kind, game, torso, start, callbacks, parts, _ = resolved
    refuse_64_bits()
    device = pick_device(settings.device if here else "cpu")
    if getattr(settings, "hindsight", False):
        game.spec.goals = goals_of(game)
    agent = AgentAdapter(kind, settings, Torso.from_settings(settings, game.spec, torso))
    shapes = agent.state_shapes
    if torso is not None or not kind.is_built_in:
        check_agent(agent, shapes)
    weights = start.weights(agent) if start else None
    plan = Plan(
        settings, game, game.protocol, agent, device, out, callbacks, parts, weights, seed_count
    )
    if not here:
        return plan
    together = len(plan.seeds) if plan.compiled else 1
    workers = 0 if game.thread_safe else min(settings.workers, settings.envs)
    room = check_memory(settings, game.spec, shapes, device, together=together, workers=workers)
    return plan._replace(room=room, cores=process.cores(), programs={})
