"""Episodes of synthesis: one environment for playing, and many side by side for training."""

from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from jaxtyping import Bool, Float, Int

from rlcli.games.interface import Steps
from rlcli.process import cores
from rlcli.synthesis import rules
from rlcli.synthesis.chart import chart
from rlcli.synthesis.circuit import Circuit, Route
from rlcli.synthesis.search import Search
from rlcli.synthesis.settings import SynthesisArgs

METRICS = ("area", "delay")
WATCHED = ("area_now", "delay_now")


def observation_space(args: SynthesisArgs) -> gymnasium.spaces.Box[np.float32]:
    progress = rules.RATIOS + 1 + 2 * len(args.transformations)
    size = rules.COUNTS if args.observation == "counts" else progress
    return gymnasium.spaces.Box(-np.inf, np.inf, (size,), np.float32)


class SynthesisEnv(gymnasium.Env[np.ndarray, Any]):
    """A share `detours` of its episodes are short ones from the search's best circuit."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, search: Search, render_mode: str | None = None, detours: float = 0) -> None:
        self.search, self.pool, self.args = search, search.pool, search.pool.args
        self.render_mode, self.detours = render_mode, detours
        self.observation_space = observation_space(self.args)
        self.action_space = gymnasium.spaces.Discrete(len(self.args.transformations))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.route, self.length = Route((self.pool.initial,)), self.args.length
        if self.np_random.random() < self.detours:
            self.route, self.length = self.search.best, min(self.args.detour_length, self.length)
        self.best = self.route.end
        self.seen: list[Circuit] = [self.best]
        self.actions: list[int] = []
        self.idle = np.zeros(len(self.args.transformations))  # those that leave this circuit as is
        return self.observe(), self._info()

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if not self.action_space.contains(action):
            raise ValueError(f"{action!r} is not in {self.action_space}.")
        initial, limit = self.pool.initial, self.pool.limit
        before, best_before = self.route.end, self.best
        self.route = self.search.extend(self.route, self.args.commands[action])
        after = self.route.end
        self.best = min(self.best, after, key=lambda circuit: circuit.rank(limit))
        self.seen.append(after)
        self.actions.append(int(action))
        self.idle[action] = 1
        self.idle *= after == before
        reward = (
            rules.table_reward(before, after, limit)
            if self.args.reward == "table"
            else rules.worth(self.best, initial, limit) - rules.worth(best_before, initial, limit)
        )
        return self.observe(), reward, len(self.actions) >= self.length, False, self._info()

    def observe(self) -> Float[np.ndarray, "figures"]:
        pool, now, last = self.pool, self.seen[-1], self.seen[-2:][0]
        if self.args.observation == "counts":
            return np.array(rules.counts(now, pool.folder), np.float32)
        ratios = rules.ratios(now, last, self.best, pool.initial, pool.limit)
        left = (self.length - len(self.actions)) / self.args.length
        last_action = np.bincount(self.actions[-1:], minlength=len(self.idle))
        return np.array([*ratios, left, *last_action, *self.idle], np.float32)

    def snapshot(self) -> dict[str, Any]:
        return {
            **{
                name: getattr(self, name) for name in ("route", "length", "best", "seen", "actions")
            },
            "idle": self.idle.tolist(),
            "random": self.np_random.bit_generator.state,
        }

    def restore(self, saved: Mapping[str, Any]) -> None:
        self.route, self.length = Route.of(saved["route"]), saved["length"]
        self.best, *self.seen = (Circuit(*circuit) for circuit in (saved["best"], *saved["seen"]))
        self.actions, self.idle = saved["actions"], np.array(saved["idle"])
        self.np_random.bit_generator.state = saved["random"]

    def render(self) -> Any:
        names = [self.args.transformations[action] for action in self.actions]
        return chart(self.seen, names, self.length, self.pool.limit)

    def close(self) -> None:
        self.pool.close()

    def _info(self) -> dict[str, Any]:
        figures = self.best.area, self.best.delay, self.route.end.area, self.route.end.delay
        return dict(zip((*METRICS, *WATCHED), figures, strict=True))


class SynthesisEnvs:
    """Twice as many ABCs as cores, so that one slow transformation leaves no core waiting."""

    def __init__(self, search: Search, count: int) -> None:
        self.search, self.pool = search, search.pool
        self.envs = [SynthesisEnv(search, detours=self.pool.args.detours) for _ in range(count)]
        self.threads = ThreadPoolExecutor(2 * cores())

    def reset(
        self, which: Bool[np.ndarray, "env"], seeds: Sequence[int] | None = None
    ) -> Float[np.ndarray, "env 1 figures"]:
        for position, index in enumerate(np.flatnonzero(which)):
            self.envs[index].reset(seed=None if seeds is None else seeds[position])
        return self._observation()

    def step(self, actions: Int[np.ndarray, "env"]) -> Steps:
        results = self.threads.map(SynthesisEnv.step, self.envs, actions)
        observation, reward, terminated, truncated, infos = map(
            np.array, zip(*results, strict=True)
        )
        metrics = {name: np.array([info[name] for info in infos], float) for name in METRICS}
        cut = np.zeros_like(terminated)
        return Steps(observation[:, None], reward, terminated, truncated, cut, metrics)

    def snapshot(self) -> dict[str, Any]:
        """With the circuits that the search goes on from. Any other is made again if need be."""
        files = {route.end.file for route in (self.search.best, *(env.route for env in self.envs))}
        return {
            "envs": [env.snapshot() for env in self.envs],
            "best": self.search.best,
            "steps": self.search.steps,
            "files": {f: b64encode((self.pool.folder / f).read_bytes()).decode() for f in files},
        }

    def restore(self, saved: Mapping[str, Any]) -> Float[np.ndarray, "env 1 figures"]:
        for name, content in saved["files"].items():
            (self.pool.folder / Path(name).name).write_bytes(b64decode(content))
        self.search.restore(Route.of(saved["best"]), saved["steps"])
        for env, own in zip(self.envs, saved["envs"], strict=True):
            env.restore(own)
        return self._observation()

    def close(self) -> None:
        self.threads.shutdown(wait=False, cancel_futures=True)
        self.pool.close()
        self.threads.shutdown()

    def _observation(self) -> Float[np.ndarray, "env 1 figures"]:
        return np.array([env.observe() for env in self.envs])[:, None]
