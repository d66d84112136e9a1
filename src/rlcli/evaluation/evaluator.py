"""Playing whole episodes with a policy: for validation, `test`, `display` and `compare` alike."""

from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from copy import copy
from functools import partial
from threading import Event
from typing import Any

import jax
import numpy as np

from rlcli import rl
from rlcli.evaluation.actor import Actor, EvalMode
from rlcli.evaluation.baselines import RANDOM, Baseline, FunctionActor
from rlcli.evaluation.match import Match, Opponent
from rlcli.games.batch import TestEnvs
from rlcli.games.game import TEST_ROWS, Game
from rlcli.games.reader import checked_picture
from rlcli.plugins.tracebacks import user_code
from rlcli.rollout.compiled import Player
from rlcli.rollout.episodes import Episode, Scene
from rlcli.rollout.host import Decide, HostLoop, Turn
from rlcli.system.process import cores

ENDLESS_STEPS = 10_000  # where an episode is cut off in a game with no time limit
ACCELERATOR_ROWS = 256
# It yields each episode with its number as it ends, and None wherever it may be stopped.
Share = Iterator[tuple[int, Episode] | None]


class Stopped(Exception):  # noqa: N818
    """An evaluation was told to stop. Its finished episodes lean to short ones: drop them."""


class Evaluator:
    """Plays every seed that it is given to its end, so short episodes are not favoured.

    If `compiled`, the game's JAX version is played. Training has `training_envs` environments. In
    a game of opponents, the other sides are the `opponent`'s, which by default plays at random.
    """

    def __init__(
        self,
        actor: Actor | FunctionActor,
        mode: EvalMode,
        game: Game,
        *,
        compiled: bool,
        training_envs: int,
        stop: Event | None = None,
        platform: str | None = None,
        opponent: Opponent | None = None,
    ) -> None:
        self.mode, self.stop, is_masked = mode, stop or Event(), game.spec.masked
        if game.has_opponents and game.has_mask and not is_masked:  # the opponent still obeys it
            game = copy(game)
            game.observe_as(images=game.spec.images, masked=True)
        self.game = game
        self.actor: Any = actor
        self.match, is_traced = None, isinstance(actor, Actor)
        if game.has_opponents:
            opponent = opponent or Opponent(RANDOM, Baseline.of(RANDOM, game).actor, EvalMode(), ())
            self.actor = self.match = Match(actor, opponent, game, masked=is_masked)
            self.their_weights, is_traced = opponent.weights, self.match.is_traced
        self.rows, self.player = game.test_rows(training_envs), None
        if compiled and game.compiled and is_traced:
            rows = TEST_ROWS if (platform or jax.default_backend()) == "cpu" else ACCELERATOR_ROWS
            decide, carry = partial(self.actor.decide, mode=mode), self.actor.initial_carry
            self.player = Player(game.name, game.compiled, decide, carry, rows)
        if not (is_traced or game.resets_itself):
            self.rows = 1  # a user's function sees one episode after another
        self.threads = cores() if self.player or (game.thread_safe and self.rows > 1) else 1
        self.envs: dict[int, TestEnvs] = {}  # each thread's

    def evaluate(
        self,
        weights: rl.Weights,
        seeds: Sequence[int],
        max_steps: int,
        on_episode: Callable[[], object] = lambda: None,
    ) -> list[Episode]:
        """Return an episode for each seed, in their order. Raise `Stopped` once `stop` is set."""
        episodes: dict[int, Episode] = {}
        abandoned, (weights, seeds) = Event(), self._seated(weights, seeds)

        def play(share: Share) -> None:
            for ended in share:
                if self.stop.is_set() or abandoned.is_set():
                    raise Stopped
                if ended:
                    episodes[ended[0]] = ended[1]
                    on_episode()

        if self.player:
            firsts = range(0, len(seeds), self.player.rows)
            shares = [self._compiled_share(weights, seeds, max_steps, first) for first in firsts]
        else:
            jobs, threads = enumerate(seeds), range(min(self.threads, len(seeds)))
            shares = [self._host_share(weights, seeds, max_steps, jobs, x) for x in threads]
        with ThreadPoolExecutor(self.threads) as pool:
            try:
                if min(self.threads, len(shares)) <= 1:  # a user's game may need the main thread
                    list(map(play, shares))
                else:
                    for future in as_completed([pool.submit(play, each) for each in shares]):
                        future.result()
            finally:
                abandoned.set()
        return [self._scored(episodes[number], number) for number in range(len(seeds))]

    def scenes(
        self, weights: rl.Weights, seeds: Sequence[int], max_steps: int, render_mode: str | None
    ) -> Iterator[Scene]:
        """Play the same episodes one after another, and yield each step."""
        weights, seeds = self._seated(weights, seeds)
        if self.player:
            parts = [self._compiled_scenes(weights, seeds, max_steps, bool(render_mode))]
        elif self.game.resets_itself:  # the whole batch plays again, for each episode
            parts = [
                self._host_scenes(weights, seeds[: number + 1], max_steps, render_mode, number)
                for number in range(len(seeds))
            ]
        else:
            parts = [self._host_scenes(weights, seeds, max_steps, render_mode, first=0)]
        for part in parts:
            with closing(part):
                for scene in part:
                    yield scene._replace(episode=self._scored(scene.episode, scene.number - 1))

    def close(self) -> None:
        while self.envs:
            self.envs.popitem()[1].close()

    def _seated(self, weights: Any, seeds: Sequence[int]) -> tuple[Any, Sequence[int]]:
        if self.match:
            return (weights, self.their_weights), self.match.seated(seeds)
        return weights, seeds

    def _scored(self, episode: Episode, number: int) -> Episode:
        return self.match.scored(episode, number) if self.match else episode

    def _compiled_share(
        self, weights: rl.Weights, seeds: Sequence[int], max_steps: int, first: int
    ) -> Share:
        assert self.player
        yield None
        seeds = seeds[first : first + self.player.rows]
        for _, endings in self.player.play(weights, seeds, max_steps):
            yield None
            for row in range(len(seeds) if endings.length.all() else 0):
                yield first + row, endings.episode(row, self.game.metric_names)

    def _host_share(
        self, weights: rl.Weights, seeds: Sequence[int], max_steps: int, jobs: Any, thread: int
    ) -> Share:
        """Play in one thread. They all take their `jobs` from one queue."""
        if thread not in self.envs:
            self.envs[thread] = self.game.make_test_envs(self.rows, seeds[0])
        loop, most = self._loop(self.envs[thread]), -(-len(seeds) // self.threads)
        decide = self.actor.on_host(weights, self.mode, self.envs[thread])
        for turn in self._turns(loop, decide, seeds, max_steps, jobs, most):
            yield None
            for row in turn.over.nonzero()[0]:
                yield int(turn.numbers[row]), loop.episode(row, turn.steps)

    def _host_scenes(
        self,
        weights: rl.Weights,
        seeds: Sequence[int],
        max_steps: int,
        mode: str | None,
        first: int,
    ) -> Generator[Scene]:
        """Yield the steps of the episodes from number `first` on, which one row plays."""
        game, row, seen = self.game, first % self.rows, list[Any]()

        def decide(*inputs: Any) -> rl.Decision:
            seen[:] = envs.given(row)[:1]
            return on_host(*inputs)

        with closing(game.make_test_envs(self.rows, seeds[0], mode)) as envs:
            loop, on_host = self._loop(envs), self.actor.on_host(weights, self.mode, envs)
            for turn in self._turns(loop, decide, seeds, max_steps, enumerate(seeds), most=1):
                if turn.numbers[row] >= first:
                    (observation, info), over = envs.given(row), bool(turn.over[row])
                    yield Scene(
                        number=int(turn.numbers[row]) + 1,
                        decision=rl.take(turn.decision, row),
                        reward=float(turn.steps.score[row]),
                        episode=loop.episode(row, turn.steps, over=over),
                        over=over,
                        picture=envs.render(row) if mode == "rgb_array" else None,
                        watched={name: info[name] for name in game.watched},
                        inputs=rl.take(turn.before[:2], np.array([row])),
                        observation=seen[0],
                        next_observation=observation,
                        truncated=bool(turn.steps.truncated[row]),
                    )

    def _compiled_scenes(
        self, weights: rl.Weights, seeds: Sequence[int], max_steps: int, pictures: bool
    ) -> Generator[Scene]:
        assert self.player
        name, rules = self.game.name, self.player.envs.rules
        for number, seed in enumerate(seeds, 1):
            for batch, endings in self.player.play(weights, [seed], max_steps, stepwise=True):
                now, decision = rl.take(jax.device_get((batch.episodes, batch.decision)), 0)
                episode = endings.episode(0, self.game.metric_names)._replace(
                    length=int(now.length)
                )
                with user_code(name, "in render()"):
                    picture = checked_picture(rules.render(now.state), name) if pictures else None
                over = bool(endings.length[0])
                yield Scene(number, decision, float(now.reward), episode, over, picture)

    def _loop(self, envs: TestEnvs) -> HostLoop:
        return HostLoop(envs, self.game.spec, self.rows, self.actor.initial_carry(self.rows))

    def _turns(
        self,
        loop: HostLoop,
        decide: Decide,
        seeds: Sequence[int],
        max_steps: int,
        jobs: Any,
        most: int,
    ) -> Iterator[Turn]:
        if self.game.resets_itself:
            return loop.play_together(decide, seeds, max_steps)
        return loop.play_each(decide, jobs, max_steps, most)
