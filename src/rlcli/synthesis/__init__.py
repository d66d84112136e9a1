"""Logic synthesis: the agent orders ABC's transformations of a circuit."""

import shutil
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from rlcli.games.compiled.adapter import Compiled
from rlcli.games.spaces import as_arrays
from rlcli.synthesis import env
from rlcli.synthesis.abc_pool import AbcPool
from rlcli.synthesis.best import RESULT
from rlcli.synthesis.design import DESIGN, LIBRARY, REGISTERS
from rlcli.synthesis.search import Search
from rlcli.synthesis.settings import SynthesisArgs


class Synthesis:
    """Its spaces need no file, so a checkpoint outlives the design that it was trained on."""

    name = "Synthesis"
    metric_names: tuple[str, ...] = env.METRICS
    watched: tuple[str, ...] = env.WATCHED
    stack, steps_per_second = 0, 4.0
    renders = thread_safe = True
    compiled: Compiled | None = None

    def __init__(self, args: Mapping[str, Any]) -> None:
        self.options = options = SynthesisArgs.parse(args, "game argument")
        self.args: Mapping[str, Any] = options.model_dump(mode="json", exclude_none=True)
        self.observation_space: gymnasium.Space[Any] = env.observation_space(options)
        self.action_names = options.transformations
        self.action_space: gymnasium.Space[Any] = gymnasium.spaces.Discrete(len(self.action_names))
        self.max_steps: int | None = options.length

    @cached_property
    def search(self) -> Search:
        """It is here that the design is read."""
        return Search(AbcPool(self.options))

    @property
    def protocol(self) -> str:
        options, limit = self.options, self.search.pool.limit
        target = (
            f"cells of {Path(options.library).name} within {limit:,} ps"
            if options.library
            else f"LUTs of {options.lut_inputs} inputs within {limit:,} levels"
        )
        return (
            f"{Path(str(options.design)).name} onto {target}, {options.length} steps "
            f"of {len(self.action_names)} transformations, reward {options.reward}"
        )

    def prefer_copies(self, folders: Iterable[Path]) -> None:
        """Read the design and library that a run keeps, so that the user's may move or change."""
        for folder in folders:
            if (folder / RESULT).exists():
                library = self.options.library and str((folder / LIBRARY).absolute())
                copies = {"design": str((folder / DESIGN).absolute()), "library": library}
                self.search = Search(AbcPool(self.options.model_copy(update=copies)))
                if (folder / REGISTERS).exists():
                    shutil.copy(folder / REGISTERS, self.search.pool.folder)
                return

    def observe(self, observation: Any) -> np.ndarray:
        return as_arrays(self.observation_space, observation)[None]

    def make_envs(self, count: int, workers: int) -> env.SynthesisEnvs:
        """They begin a new search. Each ABC is a process already, so they need no workers."""
        self.search = Search(self.search.pool)
        self.search.try_resyn2()
        return env.SynthesisEnvs(self.search, count)

    def make_env(self, render_mode: str | None = None) -> env.SynthesisEnv:
        return env.SynthesisEnv(self.search, render_mode)
