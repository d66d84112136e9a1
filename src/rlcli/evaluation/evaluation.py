"""A saved policy and the episodes that `test`, `display` or `compare` is to play with it."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any, NamedTuple, Self

import numpy as np

from rlcli import plugins
from rlcli.errors import UserError
from rlcli.evaluation import host
from rlcli.evaluation.actor import EvalMode
from rlcli.evaluation.compiled import CompiledPlayer
from rlcli.evaluation.evaluator import ENDLESS_STEPS, Evaluator
from rlcli.evaluation.loading import SavedPolicy
from rlcli.evaluation.policy import Policy
from rlcli.evaluation.settings import PlaySettings
from rlcli.games.batch import Env
from rlcli.games.global_random import seeded_globals
from rlcli.games.jax_game import JaxEnv
from rlcli.games.pictures import checked_picture
from rlcli.rollout.episodes import Episode, mean_metrics
from rlcli.rollout.seeds import Stream
from rlcli.runs import folder
from rlcli.runs.parts import Parts
from rlcli.system.devices import running_out


class Scene(NamedTuple):
    """A moment of episode `number`, counted from 1, with the picture that it led to, if any."""

    number: int
    moment: host.Moment
    picture: np.ndarray | None


class Evaluation(NamedTuple):
    saved: SavedPolicy
    policy: Policy
    seeds: list[int]
    max_steps: int

    @classmethod
    def open(cls, path: Path | None, settings: PlaySettings, given: Parts) -> Self:
        """Open a checkpoint or a run. With no path, take the newest run."""
        return cls.of(SavedPolicy(path or folder.newest(), given), settings)

    @classmethod
    def of(cls, saved: SavedPolicy, settings: PlaySettings) -> Self:
        policy = saved.policy(for_game=True)
        policy.mode = _mode(policy, settings)
        cap = min(filter(None, (settings.max_steps, policy.game.max_steps)), default=ENDLESS_STEPS)
        return cls(saved, policy, Stream.TEST.seeds(settings.seed, settings.episodes), cap)

    @property
    def is_compiled(self) -> bool:
        """Whether it plays in JAX. A game that Gymnasium has in Python is not left to our twin."""
        compiled = self.policy.game.compiled
        return compiled is not None and not compiled.is_twin

    def episodes(self, on_episode: Callable[[], object] = lambda: None) -> list[Episode]:
        """Play them all, unseen."""
        policy, copies = self.policy, self.saved.settings.envs
        evaluator = Evaluator(
            policy.actor, policy.mode, policy.game, compiled=self.is_compiled, copies=copies
        )
        with closing(evaluator), running_out("Free some, or close other programs."):
            return evaluator.evaluate(policy.weights, self.seeds, self.max_steps, on_episode)

    def scenes(self) -> Generator[Scene]:
        """Play the same episodes one after another, with pictures."""
        game = self.policy.game
        mode, name = "rgb_array" if game.renders else None, plugins.short(game.name)
        with seeded_globals(self.seeds[0]), closing(game.make_env(mode)) as env:
            for moment in (self._compiled_moments if self.is_compiled else self._host_moments)(env):
                picture = checked_picture(env.render(), name) if game.renders else None
                yield Scene(moment.number, moment, picture)

    def moments(self) -> Generator[host.Moment]:
        """Play the episodes one after another on the game's Gymnasium environment."""
        with seeded_globals(self.seeds[0]), closing(self.policy.game.make_env()) as env:
            yield from self._host_moments(env)

    def is_cut_off(self, episode: Episode) -> bool:
        return episode.is_cut_off(self.max_steps, self.policy.game.max_steps)

    def report(self, episodes: Sequence[Episode]) -> dict[str, Any]:
        """Return the object that `--json` prints and `rlcli.test` returns."""
        returns = [episode.score for episode in episodes]
        return {
            "game": self.policy.game.name,
            "agent": self.saved.settings.agent,
            "step": self.saved.checkpoint.step,
            "episodes": len(episodes),
            "returns": returns,
            "lengths": [episode.length for episode in episodes],
            "mean": fmean(returns) if returns else None,
            "std": pstdev(returns) if returns else None,
            "min": min(returns, default=None),
            "max": max(returns, default=None),
            "truncated": sum(episode.truncated for episode in episodes),
            "cut_off": sum(map(self.is_cut_off, episodes)),
            "metrics": mean_metrics(episodes),
        }

    def _host_moments(self, env: Env) -> Iterator[host.Moment]:
        policy, seeds = self.policy, enumerate(self.seeds, 1)
        playing = policy.actor, policy.weights, policy.mode, policy.game
        return filter(None, host.play(*playing, [env], seeds, self.max_steps, every_step=True))

    def _compiled_moments(self, env: Env) -> Iterator[host.Moment]:
        """Play in compiled code, and hand each state to `env`, which only draws."""
        policy, drawer = self.policy, env.unwrapped
        assert isinstance(drawer, JaxEnv)
        player = CompiledPlayer(policy.actor, policy.mode, policy.game)
        env.reset()
        for number, seed in enumerate(self.seeds, 1):
            for moment, state in player.moments(policy.weights, number, seed, self.max_steps):
                drawer.episode = state
                yield moment


def _mode(policy: Policy, asked: PlaySettings) -> EvalMode:
    agent = policy.actor.agent
    if asked.greedy is False and agent.value_based:
        raise UserError(
            f"{agent.kind.name} has values, not probabilities, so it cannot --sample.\n"
            "Use --epsilon to give it a share of random actions."
        )
    mode = policy.mode if asked.greedy is None else EvalMode(sample=not asked.greedy)
    return mode if asked.epsilon is None else mode._replace(epsilon=asked.epsilon)
