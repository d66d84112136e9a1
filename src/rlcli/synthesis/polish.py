"""Mapping the best AIGs onto LUTs in several ways, and improving each netlist."""

import re
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count, product
from typing import NamedTuple

from rlcli.synthesis.abc_pool import AbcPool, rank
from rlcli.synthesis.programs import OutOfTimeError, ToolError
from rlcli.synthesis.search import Flow
from rlcli.system.process import cores

# The cheapest come first, since a large circuit leaves time for only a few.
MAPPINGS = (
    "if -K {inputs} -D {levels}",
    "if -K {inputs} -D {levels} -C 20 -F 2 -A 3",
    "if -K {inputs} -F 2",  # on some multipliers, slack misleads the mapper
    "dch; if -K {inputs} -D {levels}",
    "&get -n; &dch; &if -K {inputs} -D {levels}; &put",
    "&get -n; &synch2; &if -K {inputs} -D {levels}; &put",
    "dch -f; if -K {inputs} -D {levels} -C 20 -F 2 -A 3",
)
IMPROVEMENTS = (
    "&get -mn; &satlut -d -D {levels}; &put",
    "mfs2 -a -C 50",
    "&get -mn; &satlut -d -r -N 64 -D {levels}; &put",
    "lutpack",
    "mfs2 -C 500 -W 4 -M 500",
)


class Netlist(NamedTuple):
    """LUTs in a BLIF file, and the commands that made them of a flow's AIG, each through a file."""

    flow: Flow
    file: str
    area: float
    delay: float
    mapping: tuple[str, ...]


class Polisher:
    """It has `polish_seconds`, from when it is made."""

    def __init__(self, pool: AbcPool) -> None:
        self.pool = pool
        self.deadline = time.monotonic() + pool.args.polish_seconds
        self._numbers = count()

    def best(self, flows: Sequence[Flow]) -> Netlist | None:
        """Return the best netlist, or None if the time was too short for any."""
        # ABC is ended before the threads are joined, so that Ctrl-C need not wait for it.
        with ThreadPoolExecutor(cores()) as threads, closing(self):
            netlists = filter(
                None, threads.map(lambda job: self._polished(*job), product(flows, MAPPINGS))
            )
            return min(netlists, key=lambda each: rank(each, self.pool.limit), default=None)

    def close(self) -> None:
        self.deadline = 0
        self.pool.close()

    def _polished(self, flow: Flow, mapping: str) -> Netlist | None:
        """Map the flow's AIG, and go round the improvements until none of them gains."""
        unmapped = Netlist(flow, flow.end.file, flow.end.area, flow.end.delay, ())
        netlist, before, limit = self._attempt(unmapped, mapping), None, self.pool.limit
        while netlist and netlist != before:
            before = netlist
            for improvement in IMPROVEMENTS:
                tried = self._attempt(netlist, improvement)
                if tried and rank(tried, limit) < rank(netlist, limit):
                    netlist = tried
        return netlist

    def _attempt(self, netlist: Netlist, template: str) -> Netlist | None:
        """Return None if time runs out, or if the commands do not suit this circuit or LUT size."""
        pool, file = self.pool, f"polished{next(self._numbers)}.blif"
        levels = max(pool.limit, netlist.delay)
        commands = template.format(inputs=pool.args.lut_inputs, levels=levels)
        if (seconds := self.deadline - time.monotonic()) <= 0 or not pool.may_run(commands):
            return None
        reading = f"{'read_blif' if netlist.mapping else 'read_aiger'} {netlist.file}"
        try:
            output = pool.run(f"{reading}; {through_blif(commands, file)}; {pool.report}", seconds)
            area, delay = pool.figures(output)
        except (ToolError, OutOfTimeError):
            return None
        if _most_inputs((pool.folder / file).read_bytes()) > pool.args.lut_inputs:
            return None
        return Netlist(netlist.flow, file, area, delay, (*netlist.mapping, commands))


def through_blif(commands: str, file: str) -> str:
    return f"{commands}; write_blif {file}; read_blif {file}"


def _most_inputs(blif: bytes) -> int:
    """Return the inputs of the widest LUT, each row of whose table has a character for each."""
    return max(map(len, re.findall(rb"(?m)^[01-]+(?= [01]\r?$)", blif)), default=0)
