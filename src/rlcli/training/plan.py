"""From what the user asked for to a run that can start. Nothing here changes a file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax

from rlcli import games
from rlcli.agents import make_agent
from rlcli.errors import UserError
from rlcli.games.compiled.adapter import Compiled
from rlcli.games.interface import Game
from rlcli.rl.agent import Agent, Weights
from rlcli.runs import folder
from rlcli.runs.states import SavedState
from rlcli.settings import layers
from rlcli.settings.actor_critic import Continuous
from rlcli.settings.agents import AGENTS, model_of
from rlcli.settings.common import SeedCount, Settings
from rlcli.training.machine import keep_compiled_programs, pick_device, room_for
from rlcli.training.start import Start
from rlcli.training.tasks import spec_of, traits


class Plan(NamedTuple):
    settings: Settings
    game: Game
    protocol: str  # asked for here, because Synthesis then reads its design, or refuses it
    agent: Agent
    device: Any
    out: Path | None
    start: Weights | None = None
    seed_count: int | None = None  # as --seeds gave it
    saved: SavedState | None = None  # to go on from
    room: int = 1  # how many like it the free memory holds

    @property
    def seeds(self) -> Sequence[int]:
        return range(self.settings.seed, self.settings.seed + (self.seed_count or 1))

    @property
    def compiled(self) -> Compiled | None:
        """The game in JAX, if that is what training plays."""
        return self.game.compiled if self.settings.compiled and not self.settings.workers else None

    @property
    def folders(self) -> dict[int, Path]:
        assert self.out
        out = self.out
        return {seed: folder.of_seed(out, seed) if self.seed_count else out for seed in self.seeds}

    def only(self, seed: int) -> Self:
        """The plan for one of its seeds, as an ordinary run in that seed's folder."""
        settings = self.settings.model_copy(update={"seed": seed})
        return self._replace(settings=settings, seed_count=None, out=self.folders[seed])

    def groups(self, root: Path) -> list[Self]:
        """Seeds train together on a compiled game, and else one after another."""
        placed = self._replace(out=root)
        return [placed] if self.compiled else list(map(placed.only, self.seeds))


def make_plan(
    agent_name: str,
    flags: layers.Values,
    *,
    out: Path | None = None,
    config: Path | None = None,
    seeds: int | str | None = None,
) -> Plan:
    settings, game, start = resolve(agent_name, flags, config)
    seed_count = SeedCount.parse({"seeds": seeds}, "option").seeds
    settings.changed(seed=settings.seed + (seed_count or 1) - 1)
    if out:
        folder.check_free(out, settings.seed, seed_count)
    return plan_of(settings, game, out, start, seed_count)


def resolve(
    agent_name: str, flags: layers.Values, config: Path | None = None
) -> tuple[Settings, Game, Start | None]:
    """All that does not depend on the machine. A flag that is None was not given."""
    layers.check_keys(agent_name, flags)
    keep_compiled_programs()
    chosen = layers.merge(
        layers.read_config(config, agent_name) if config else {},
        {key: value for key, value in flags.items() if value is not None},
    )
    if "game" not in chosen:
        raise UserError("Name a game, as in --game Pong.\n`rlcli list games` lists them all.")
    name = games.find(str(chosen["game"]))

    def resolved(*traits: str, **known: Any) -> Settings:
        preset_name = str(chosen.get("preset", "default"))
        scopes = [name.family, *traits, name.title, *(f"{name.title} {trait}" for trait in traits)]
        preset = layers.preset(agent_name, preset_name, scopes)
        if "steps" in chosen:  # a length that the user chose is not cut short by the preset
            preset.pop("max_seconds", None)
        values = layers.merge(preset, chosen, {"agent": agent_name, "game": name.name})
        return model_of(agent_name).parse(values | known)

    # The preset has a say in the game, whose spaces then have a say in the preset.
    first = resolved()
    if start := None if first.init_from is None else Start.open(Path(first.init_from)):
        chosen = start.inherited() | chosen
    game = games.make_game(name.name, first.game_args, first.metrics)
    task = spec_of(game)
    settings = resolved(*traits(task) * (name.family == "gymnasium"), game_args=game.args)
    if task.continuous and not isinstance(settings, Continuous):
        able = [name for name, kind in AGENTS.items() if issubclass(kind.settings, Continuous)]
        raise UserError(
            f"{agent_name} needs Discrete actions, and {game.name} takes {game.action_space}.\n"
            f"Use {' or '.join(reversed(able))}."
        )
    return settings, game, start


def plan_of(
    settings: Settings,
    game: Game,
    out: Path | None,
    start: Start | None,
    seed_count: int | None,
    here: bool = True,
) -> Plan:
    """Unless it is to train `here`, it need not fit this machine."""
    task, device = spec_of(game), pick_device(settings.device if here else "cpu")
    agent = make_agent(settings, task)
    weights = start.weights(agent, task, settings) if start else None
    plan = Plan(settings, game, game.protocol, agent, device, out, weights, seed_count)
    state = jax.eval_shape(lambda: agent.init(jax.random.key(0)))
    together = len(plan.seeds) if plan.compiled else 1
    return plan._replace(room=room_for(settings, task, state, device, together)) if here else plan
