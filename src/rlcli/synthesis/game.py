"""The game Synthesis: its spaces, presets, environments and callback."""

import shutil
import threading
import tomllib
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any

import gymnasium

from rlcli.errors import UserError
from rlcli.games.game import Game
from rlcli.plugins.trust import UntrustedRun
from rlcli.runs.folder import RESULTS
from rlcli.settings import layers
from rlcli.synthesis import env
from rlcli.synthesis.abc_pool import AbcPool, file_name
from rlcli.synthesis.best import RESULT, refuse_links
from rlcli.synthesis.callback import KeepBestCircuit
from rlcli.synthesis.design import DESIGN, ELABORATED, LIBRARY, REGISTERS, TOP
from rlcli.synthesis.search import Search
from rlcli.synthesis.settings import SynthesisArgs, check_stored

_READING = threading.Lock()  # evaluation makes its environments on several threads


class Synthesis(Game):
    """Optimises a circuit with ABC.

    Making it reads no file and starts no program, so a checkpoint outlives its design.
    """

    name, family = "Synthesis", "synthesis"
    Args = SynthesisArgs
    wrappable = False  # its environments share one search
    metric_names, watched = env.METRICS, env.WATCHED
    inherited_args = ("transformations", "observation")
    steps_per_second = 4.0
    renders = thread_safe = True

    def __init__(self, args: Mapping[str, Any]) -> None:
        self.options = options = SynthesisArgs.parse(args, "game argument")
        super().__init__(options.model_dump(mode="json", exclude_none=True))
        self.observation_space = env.observation_space(options)
        self.action_space = gymnasium.spaces.Discrete(len(options.transformations))
        self.action_names, self.max_steps = options.transformations, options.length
        self._copies: Path | None = None
        self._search: Search | None = None

    @property
    def search(self) -> Search:
        """The search that its environments share. The design is read on first use."""
        with _READING:
            self._search = self._search or Search(self._make_pool())
            return self._search

    @property
    def protocol(self) -> str:
        options, limit = self.options, self.search.pool.limit
        target = (
            f"cells of {Path(options.library).name} within {limit:,} ps"
            if options.library
            else f"LUTs of {options.lut_inputs} inputs within {limit:,} levels"
        )
        design = ", ".join(path.name for path in options.design_files)
        return (
            f"{design} onto {target}, {options.length} steps "
            f"of {len(self.action_names)} transformations, reward {options.reward}"
        )

    def make_env(self, render_mode: str | None = None) -> env.SynthesisEnv:
        return env.SynthesisEnv(self.search, render_mode)

    def make_envs(self, count: int, workers: int, busy_cores: int = 0) -> env.SynthesisEnvs:
        """Begin a new search. Each ABC is a process already, so `workers` is not needed."""
        self._search = search = Search(self.search.pool)
        search.try_resyn2()
        if self.options.restructure:
            search.try_restructurings()
        return env.SynthesisEnvs(search, count)

    def callbacks(self) -> Sequence[KeepBestCircuit]:
        return [KeepBestCircuit(lambda: self.search)]

    @classmethod
    def preset(cls, agent: str, name: str) -> Mapping[str, Any]:
        presets = tomllib.loads((files("rlcli.synthesis") / "presets.toml").read_text("utf-8"))
        tables = presets.get(name, [])
        return layers.merge(*(table for table in tables if agent in table.pop("agents", [agent])))

    @classmethod
    def check_stored(cls, args: Mapping[str, Any], received: UntrustedRun) -> None:
        check_stored(args, received)

    def use_copies(self, runs: Sequence[Path], changed: Collection[str]) -> None:
        """Read the design and library that a run keeps, so that the user's may move or change."""
        if {"design", "includes", "defines", "top", "library"}.isdisjoint(changed):
            folders = [run.absolute() / RESULTS for run in runs]
            for folder in folders:
                refuse_links(folder)
            self._copies = next((each for each in folders if (each / RESULT).exists()), None)

    def _make_pool(self) -> AbcPool:
        if not (folder := self._copies):
            return AbcPool(self.options)
        library = self.options.library and str(folder / LIBRARY)
        kept = [name for name in (ELABORATED, REGISTERS, TOP) if (folder / name).is_file()]
        if kept and ELABORATED not in kept:  # the proof needs it, so try the sources
            with suppress(UserError):
                pool = AbcPool(self.options.model_copy(update={"library": library}))
                if _same_aig(pool.folder / DESIGN, folder / DESIGN):
                    return pool
        copies = {
            "design": str(folder / DESIGN),
            "library": library,
            "includes": None,
            "defines": None,
        }
        pool = AbcPool(self.options.model_copy(update=copies))
        for name in kept:
            shutil.copyfile(folder / name, pool.folder / name)
        return pool


def _same_aig(first: Path, second: Path) -> bool:
    return second.is_file() and file_name(first.read_bytes()) == file_name(second.read_bytes())
