"""Episodes of synthesis: one environment for playing, and many side by side for training."""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from jaxtyping import Bool, Float, Int

from rlcli.games.batch import Steps
from rlcli.synthesis.abc_pool import Circuit, rank
from rlcli.synthesis.chart import chart
from rlcli.synthesis.search import Flow, Pace, Search
from rlcli.synthesis.settings import SynthesisArgs
from rlcli.synthesis.snapshot import EnvState, Snapshot
from rlcli.system.process import cores

METRICS = ("area", "delay")
WATCHED = ("area_now", "delay_now")

COUNTS, RATIOS = 9, 9

# DRiLLS (Hosny et al. 2020): for an area that went down, stayed and went up.
LIMIT_MET = (3, 0, -1)
LIMIT_MISSED = ((3, 2, 1), (2, 0, -2), (-1, -2, -3))  # the same three directions for the delay


class SynthesisEnv(gymnasium.Env[np.ndarray, Any]):
    """One circuit, transformed step by step.

    In training, a share `detours` of its episodes are short ones that start from the search's base.
    """

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(
        self,
        search: Search,
        render_mode: str | None = None,
        *,
        training: bool = False,
        pace: Pace | None = None,
    ) -> None:
        self.search, self.pool, self.args = search, search.pool, search.pool.args
        self.render_mode, self.training, self.pace = render_mode, training, pace
        self.observation_space = observation_space(self.args)
        self.action_space = gymnasium.spaces.Discrete(len(self.args.transformations))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.flow, self.length = Flow((self.pool.initial,)), self.args.length
        if self.training and self.np_random.random() < self.args.detours:
            self.flow, self.length = self.search.base, min(self.args.detour_length, self.length)
        elif self.training and len(starts := self.search.starts) > 1:
            self.flow = starts[self.np_random.integers(len(starts))]
        self.best = self.flow.end
        self.history: list[Circuit] = [self.best]
        self.actions: list[int] = []
        self.no_ops = np.zeros(len(self.args.transformations))  # known to change nothing here
        return self.observe(), self._info()

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if not self.action_space.contains(action):
            raise ValueError(f"{action!r} is not in {self.action_space}.")
        initial, limit = self.pool.initial, self.pool.limit
        before, best_before = self.flow.end, self.best
        commands = self.args.commands[action]
        if self.pace:
            self.flow = self.search.extend_at_pace(self.flow, commands, self.pace)
        else:
            self.flow = self.search.extend(self.flow, commands)
        after = self.flow.end
        self.best = min(self.best, after, key=lambda circuit: rank(circuit, limit))
        self.history.append(after)
        self.actions.append(int(action))
        self.no_ops[action] = 1
        self.no_ops *= after == before
        if self.args.reward == "table":
            reward = table_reward(before, after, limit)
        else:
            old, new = (score(each, initial, limit) for each in (best_before, self.best))
            reward = new - old
        return self.observe(), reward, len(self.actions) >= self.length, False, self._info()

    def is_hopeless(self) -> bool:
        """Return whether it is far behind the best. A whole episode first gets a detour's steps."""
        is_detour = self.length < self.args.length
        had_its_chance = is_detour or len(self.actions) >= self.args.detour_length
        return had_its_chance and self.search.is_hopeless(self.flow.end)

    def observe(self) -> Float[np.ndarray, "features"]:
        """Sizes are given as log-ratios, which suit every design alike."""
        pool, now, last = self.pool, self.history[-1], self.history[-2:][0]
        if self.args.observation == "counts":
            return np.array(_counts(now, pool.folder), np.float32)
        pairs = [
            (now.delay, pool.limit),
            *((now.area, other.area) for other in (pool.initial, self.best, last)),
            *((now.gates, other.gates) for other in (pool.initial, self.best, last)),
            (now.levels, pool.initial.levels),
        ]
        ratios = [now.delay <= pool.limit, *(10 * math.log((a + 1) / (b + 1)) for a, b in pairs)]
        left = (self.length - len(self.actions)) / self.args.length
        last_action = np.bincount(self.actions[-1:], minlength=len(self.no_ops))
        return np.array([*ratios, left, *last_action, *self.no_ops], np.float32)

    def snapshot(self) -> EnvState:
        return EnvState(
            route=self.flow,
            length=self.length,
            best=self.best,
            seen=self.history,
            actions=self.actions,
            idle=self.no_ops.tolist(),
            random=self.np_random.bit_generator.state,
        )

    def restore(self, saved: EnvState) -> None:
        self.flow, self.length, self.best = saved.route, saved.length, saved.best
        self.history, self.actions, self.no_ops = saved.seen, saved.actions, np.array(saved.idle)
        self.np_random.bit_generator.state = saved.random

    def render(self) -> Any:
        names = [self.args.transformations[action] for action in self.actions]
        return chart(self.history, names, self.length, self.pool.limit)

    def close(self) -> None:
        self.pool.close()

    def _info(self) -> dict[str, Any]:
        figures = self.best.area, self.best.delay, self.flow.end.area, self.flow.end.delay
        return dict(zip((*METRICS, *WATCHED), figures, strict=True))


class SynthesisEnvs:
    """The environments of training, stepped on threads.

    There are twice as many ABCs as cores, so that one slow transformation leaves no core idle.
    """

    def __init__(self, search: Search, count: int) -> None:
        self.search, self.pool = search, search.pool
        pace = Pace(self.pool.mapping_seconds) if self.pool.args.pace else None
        self.envs = [SynthesisEnv(search, training=True, pace=pace) for _ in range(count)]
        self.threads = ThreadPoolExecutor(2 * cores())

    def reset(
        self, which: Bool[np.ndarray, "env"], seeds: Sequence[int] | None = None
    ) -> Float[np.ndarray, "env 1 features"]:
        for position, index in enumerate(np.flatnonzero(which)):
            self.envs[index].reset(seed=None if seeds is None else seeds[position])
        return self._observation()

    def step(self, actions: Int[np.ndarray, "env"]) -> Steps:
        results = self.threads.map(SynthesisEnv.step, self.envs, actions)
        observation, reward, terminated, truncated, infos = map(
            np.array, zip(*results, strict=True)
        )
        # Only now is the search's best the same, whichever thread came first.
        self.search.walk_on(env.flow for env in self.envs)
        terminated |= [env.is_hopeless() for env in self.envs]
        metrics = {name: np.array([info[name] for info in infos], float) for name in METRICS}
        discount = (~terminated).astype(np.float32)
        return Steps(observation[:, None], reward, terminated, truncated, discount, metrics)

    def snapshot(self) -> dict[str, Any]:
        envs = [env.snapshot() for env in self.envs]
        return Snapshot.take(self.search, envs).model_dump(mode="json")

    def restore(self, saved: Mapping[str, Any]) -> Float[np.ndarray, "env 1 features"]:
        snapshot = Snapshot.read(saved, self.pool.args, len(self.envs))
        snapshot.restore(self.search)
        for env, state in zip(self.envs, snapshot.envs, strict=True):
            env.restore(state)
        return self._observation()

    def close(self) -> None:
        self.threads.shutdown(wait=False, cancel_futures=True)
        self.pool.close()
        self.threads.shutdown()

    def _observation(self) -> Float[np.ndarray, "env 1 features"]:
        return np.array([env.observe() for env in self.envs])[:, None]


def observation_space(args: SynthesisArgs) -> gymnasium.spaces.Box[np.float32]:
    """Return the observation space. It does not depend on the design."""
    progress = RATIOS + 1 + 2 * len(args.transformations)
    size = COUNTS if args.observation == "counts" else progress
    return gymnasium.spaces.Box(-np.inf, np.inf, (size,), np.float32)


def _counts(circuit: Circuit, folder: Path) -> list[float]:
    """Return inputs, outputs, cells, edges, levels, latches, and the shares of AND, OR and NOT.

    An AND of two inverted inputs is an OR, and any other inverted input a NOT.
    """
    header, rest = (folder / circuit.file).read_bytes().split(b"\n", 1)
    inputs, latches, outputs, gates, *properties = map(int, header.split()[2:])
    body = np.frombuffer(rest.split(b"\n", latches + outputs + sum(properties))[-1], np.uint8)
    # AIGER gives a gate as two differences of literals, each ending at a byte below 128, with its
    # lowest bits first. An odd literal is an inverted one.
    odd = body[np.flatnonzero(np.r_[True, body < 128])[: 2 * gates]].reshape(-1, 2) % 2
    inverted = odd[:, 0] + (odd[:, 0] ^ odd[:, 1])
    kinds = np.array([inverted < 2, inverted == 2, inverted == 1]).sum(axis=1)
    shares = kinds / max(kinds.sum(), 1)
    return [inputs, outputs, gates, 2 * gates, circuit.levels, latches, *shares]


def table_reward(before: Circuit, after: Circuit, limit: float) -> float:
    """Return DRiLLS's reward for a step, from the directions in which area and delay moved."""

    def direction(old: float, new: float) -> int:
        return 1 + (new > old) - (new < old)

    missed = LIMIT_MISSED[direction(before.delay, after.delay)]
    row = LIMIT_MET if after.delay <= limit else missed
    return row[direction(before.area, after.area)]


def score(circuit: Circuit, initial: Circuit, limit: float) -> float:
    """Return the percent of area saved. Past the limit it is below -100, and falls with delay."""
    if circuit.delay > limit:
        return -100 * circuit.delay / limit
    return max(100 * (1 - circuit.area / initial.area), -100)
