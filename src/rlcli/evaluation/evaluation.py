"""A policy and the episodes that `test`, `display` or `compare` is to play with it."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from statistics import fmean, pstdev
from typing import Any, NamedTuple, Self

from rlcli.errors import UserError
from rlcli.evaluation.actor import EvalMode
from rlcli.evaluation.baselines import Baseline, is_baseline, is_onnx
from rlcli.evaluation.evaluator import ENDLESS_STEPS, Evaluator
from rlcli.evaluation.loading import SavedPolicy
from rlcli.evaluation.match import Opponent, tally
from rlcli.evaluation.policy import Policy
from rlcli.evaluation.settings import PlaySettings
from rlcli.games.game import Game
from rlcli.games.global_random import seeded_globals
from rlcli.games.lookup import game_as_given
from rlcli.rollout.episodes import Episode, Gain, Scene, mean_metrics, mean_score
from rlcli.rollout.seeds import Stream
from rlcli.runs import folder
from rlcli.runs.parts import Parts
from rlcli.system.devices import keep_compiled_programs, running_out
from rlcli.system.paths import home, shown

BATCH_ROWS = 16  # of a game that is a batch, where no run says how many


class Evaluation(NamedTuple):
    """`saved` is None for a `Baseline`. A game that is a batch has `training_envs` rows."""

    saved: SavedPolicy | None
    policy: Any  # a Policy or a Baseline
    seeds: list[int]
    max_steps: int
    training_envs: int = BATCH_ROWS
    opponent: Opponent | None = None

    @classmethod
    def open(cls, policy: Any, settings: PlaySettings, given: Parts) -> Self:
        """Open a checkpoint or a run, or with None the newest run; or a `Baseline` on a game."""
        if policy is None or not is_baseline(policy):
            return cls.of(SavedPolicy(home() / (policy or folder.newest()), given), settings)
        if given.game is None:
            raise UserError("This policy is no run, and so names no game.\nGive one with --game.")
        if (
            settings.epsilon is not None
            or settings.greedy is not None
            or given.agent
            or given.torso
        ):
            raise UserError("--epsilon, --greedy, --sample, --agent and --torso are for a run.")
        keep_compiled_programs()
        policy = home() / policy if is_onnx(policy) else policy
        game = game_as_given(given.game, given.game_args or {}, given.wrappers or ())
        seeds = Stream.TEST.seeds(settings.seed, settings.episodes)
        return cls(None, Baseline.of(policy, game), seeds, _cap(settings, game, ENDLESS_STEPS))

    @classmethod
    def of(cls, saved: SavedPolicy, settings: PlaySettings) -> Self:
        policy = saved.policy(for_game=True)
        policy.mode = _mode(policy, settings)
        endless = max(ENDLESS_STEPS, saved.settings.validation_max_steps or 0)
        seeds = Stream.TEST.seeds(settings.seed, settings.episodes)
        return cls(saved, policy, seeds, _cap(settings, policy.game, endless), saved.settings.envs)

    @classmethod
    def on(cls, policy: Any, game: Game, *episodes: Any, trust: bool = False) -> Self:
        """Open any policy on this `game`, whichever one it learned on."""
        if is_baseline(policy):
            policy = home() / policy if is_onnx(policy) else policy
            return cls(None, Baseline.of(policy, game), *episodes)
        saved = SavedPolicy(home() / policy, Parts(trust=trust))
        return cls(saved, saved.policy_on(game), *episodes)

    @property
    def name(self) -> str:
        """The agent's, or the baseline's."""
        return self.saved.settings.agent if self.saved else self.policy.name

    def beside(self, baseline: Any, *, trust: bool = False) -> "Evaluation":
        """Return the same episodes with another policy."""
        return self.on(baseline, self.policy.game, *self[2:], trust=trust)

    def against(self, opponent: Any, *, trust: bool = False) -> "Evaluation":
        """Return it with any policy as the opponent. With None, that plays at random."""
        if opponent is None or isinstance(opponent, Opponent):
            return self._replace(opponent=opponent)
        if not (game := self.policy.game).has_opponents:
            raise UserError(f"{game.name} has no opponents.\nLeave out --opponent.")
        other = self.beside(opponent, trust=trust)
        name, policy = str(shown(other.saved.folder)) if other.saved else other.name, other.policy
        return self._replace(opponent=Opponent(name, policy.actor, policy.mode, policy.weights))

    def episodes(self, on_episode: Callable[[], object] = lambda: None) -> list[Episode]:
        """Play them all, unseen."""
        with (
            seeded_globals(self.seeds[0]),  # for a function that draws from them
            closing(self._evaluator()) as evaluator,
            running_out("Free some, or close other programs."),
        ):
            return evaluator.evaluate(self.policy.weights, self.seeds, self.max_steps, on_episode)

    def scenes(
        self, *, for_screen: bool = True, render_mode: str | None = "rgb_array"
    ) -> Generator[Scene]:
        """Play them one after another: with pictures, or else with the game's own observations."""
        if not for_screen or (render_mode == "rgb_array" and not self.policy.game.renders):
            render_mode = None
        with seeded_globals(self.seeds[0]):
            yield from self._evaluator(for_screen).scenes(
                self.policy.weights, self.seeds, self.max_steps, render_mode
            )

    def is_cut_off(self, episode: Episode) -> bool:
        return episode.is_cut_off(self.max_steps, self.policy.game.max_steps)

    def report(self, episodes: Sequence[Episode]) -> dict[str, Any]:
        """Return the object that `--json` prints and `rlcli.test` returns."""
        returns = [episode.score for episode in episodes]
        return {
            "game": self.policy.game.name,
            "agent": self.name,
            "step": self.saved and self.saved.checkpoint.step,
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
        } | (tally(episodes) if self.policy.game.has_opponents else {})

    def _evaluator(self, may_compile: bool = True) -> Evaluator:
        """A game that Gymnasium has in Python is not left to our port."""
        policy, envs = self.policy, self.training_envs
        compiled = may_compile and not (policy.game.compiled and policy.game.compiled.is_port)
        return Evaluator(
            policy.actor,
            policy.mode,
            policy.game,
            compiled=compiled,
            training_envs=envs,
            opponent=self.opponent,
        )


def paired(ours: Sequence[Episode], theirs: Sequence[Episode]) -> dict[str, Any]:
    """Return the baseline's mean, and how far ours lies above it, with a 95% interval."""
    gain = Gain.of([x.score for x in ours], [x.score for x in theirs])
    interval = gain.interval(0.95) if len(ours) > 1 else None
    return {"mean": mean_score(theirs), "difference": gain.mean, "interval": interval}


def _cap(settings: PlaySettings, game: Game, endless: int) -> int:
    return min(filter(None, (settings.max_steps, game.max_steps)), default=endless)


def _mode(policy: Policy, asked: PlaySettings) -> EvalMode:
    agent = policy.actor.agent
    if asked.greedy is False and agent.value_based:
        raise UserError(
            f"{agent.kind.name} has values, not probabilities, so it cannot --sample.\n"
            "Use --epsilon to give it a share of random actions."
        )
    mode = policy.mode if asked.greedy is None else EvalMode(sample=not asked.greedy)
    return mode if asked.epsilon is None else mode._replace(epsilon=asked.epsilon)
