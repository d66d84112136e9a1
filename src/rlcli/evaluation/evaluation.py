"""A saved policy and the episodes that `test`, `display` or `compare` is to play with it."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any, NamedTuple, Self

from rlcli.errors import UserError
from rlcli.evaluation.actor import EvalMode
from rlcli.evaluation.evaluator import ENDLESS_STEPS, Evaluator
from rlcli.evaluation.loading import SavedPolicy
from rlcli.evaluation.policy import Policy
from rlcli.evaluation.settings import PlaySettings
from rlcli.rollout.episodes import Episode, Scene, mean_metrics
from rlcli.rollout.seeds import Stream
from rlcli.runs import folder
from rlcli.runs.parts import Parts
from rlcli.system.devices import running_out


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
        endless = max(ENDLESS_STEPS, saved.settings.validation_max_steps or 0)
        cap = min(filter(None, (settings.max_steps, policy.game.max_steps)), default=endless)
        return cls(saved, policy, Stream.TEST.seeds(settings.seed, settings.episodes), cap)

    def episodes(self, on_episode: Callable[[], object] = lambda: None) -> list[Episode]:
        """Play them all, unseen."""
        with (
            closing(self._evaluator()) as evaluator,
            running_out("Free some, or close other programs."),
        ):
            return evaluator.evaluate(self.policy.weights, self.seeds, self.max_steps, on_episode)

    def scenes(self, *, for_screen: bool = True) -> Generator[Scene]:
        """Play them one after another: with pictures, or else with the game's own observations."""
        pictures = for_screen and self.policy.game.renders
        yield from self._evaluator(for_screen).scenes(
            self.policy.weights, self.seeds, self.max_steps, pictures=pictures
        )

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

    def _evaluator(self, may_compile: bool = True) -> Evaluator:
        """A game that Gymnasium has in Python is not left to our port."""
        policy, envs = self.policy, self.saved.settings.envs
        compiled = may_compile and not (policy.game.compiled and policy.game.compiled.is_port)
        return Evaluator(
            policy.actor, policy.mode, policy.game, compiled=compiled, training_envs=envs
        )


def _mode(policy: Policy, asked: PlaySettings) -> EvalMode:
    agent = policy.actor.agent
    if asked.greedy is False and agent.value_based:
        raise UserError(
            f"{agent.kind.name} has values, not probabilities, so it cannot --sample.\n"
            "Use --epsilon to give it a share of random actions."
        )
    mode = policy.mode if asked.greedy is None else EvalMode(sample=not asked.greedy)
    return mode if asked.epsilon is None else mode._replace(epsilon=asked.epsilon)
