"""The search and its episodes as a run saves them.

A saved state may be a stranger's, and its file names and sequences go on into ABC's commands and
into `rebuild.abc`. So each must be one that the run itself could have made.
"""

from base64 import b64decode, b64encode
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt

from rlcli.errors import UserError
from rlcli.synthesis.abc_pool import AbcPool, Circuit, file_name
from rlcli.synthesis.design import DESIGN
from rlcli.synthesis.search import RESTRUCTURINGS, Flow, Search
from rlcli.synthesis.settings import RECIPES, SynthesisArgs


class EnvState(BaseModel):
    """An episode under way. Its fields have the names that stored runs use."""

    route: Flow
    length: PositiveInt
    best: Circuit
    seen: list[Circuit] = Field(min_length=1)
    actions: list[NonNegativeInt]
    idle: list[float]
    random: Mapping[str, Any]


class Snapshot(BaseModel):
    """`files` holds, in base 64, the circuits that flows go on from. Others are made again."""

    envs: list[EnvState]
    best: Flow
    steps: NonNegativeInt
    files: dict[str, str]
    base: Flow | None = None  # None stands for `best`

    @classmethod
    def take(cls, search: Search, envs: list[EnvState]) -> Self:
        best, base = search.best, search.base  # read once: validation may replace them meanwhile
        names = sorted({flow.end.file for flow in (best, base, *(env.route for env in envs))})
        files = {n: b64encode((search.pool.folder / n).read_bytes()).decode() for n in names}
        return cls(envs=envs, best=best, steps=search.steps, files=files, base=base)

    @classmethod
    def read(cls, saved: Mapping[str, Any], args: SynthesisArgs, env_count: int) -> Self:
        """Return what `take` once gave. Raise `UserError` if it cannot have given this."""
        try:
            snapshot = cls.model_validate(saved)
            if not (len(snapshot.envs) == env_count and snapshot._is_consistent(args)):
                raise ValueError("inconsistent")
            for env in snapshot.envs:
                np.random.default_rng().bit_generator.state = env.random
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise UserError(
                "The run's saved state is damaged: its circuits are not those of its search.\n"
                "Start a new run from its policy, with `train --init-from`."
            ) from error
        return snapshot

    def restore(self, search: Search) -> None:
        for name in self.files.keys() - {DESIGN}:
            (search.pool.folder / name).write_bytes(b64decode(self.files[name]))
        self._recount(search.pool)
        search.restore(self.best, self.base or self.best, self.steps)

    def _recount(self, pool: AbcPool) -> None:
        """Measure the circuits again, since a run may have been saved with another count of LUTs.

        If a figure changes, the episodes forget their earlier circuits, whose files are gone.
        """

        def recounted(flow: Flow) -> Flow:
            circuits = pool.initial, *flow.circuits[1:]
            return flow._replace(circuits=(*circuits[:-1], pool.measure(flow.end.file)))

        flows = self._flows()
        self.best, self.base, *routes = map(recounted, flows)
        if flows != [self.best, self.base, *routes]:
            for env, route in zip(self.envs, routes, strict=True):
                env.route, env.best, env.seen = route, route.end, [route.end] * len(env.seen)

    def _flows(self) -> list[Flow]:
        return [self.best, self.base or self.best, *(env.route for env in self.envs)]

    def _is_consistent(self, args: SynthesisArgs) -> bool:
        flows = self._flows()
        commands = {*args.commands, RECIPES["resyn2"], *RESTRUCTURINGS}
        # Only the end of a flow is ever read, or named in a command.
        return (
            all(name in (DESIGN, file_name(b64decode(text))) for name, text in self.files.items())
            and all(flow.end.file in self.files for flow in flows)
            and all(commands.issuperset(flow.sequence) for flow in flows)
            and all(env.seen[-1] == env.route.end for env in self.envs)
            and all(
                max(env.actions, default=0) < len(env.idle) == len(args.transformations)
                for env in self.envs
            )
        )
