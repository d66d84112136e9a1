"""The one way in which validation, `test` and `compare` play episodes: many at once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from functools import partial
from threading import Event

from rlcli import rl
from rlcli.errors import UserError
from rlcli.evaluation import host
from rlcli.evaluation.actor import Actor, EvalMode
from rlcli.evaluation.compiled import CompiledPlayer
from rlcli.games.batch import Env
from rlcli.games.game import Game
from rlcli.games.global_random import seeded_globals
from rlcli.rollout.episodes import Episode
from rlcli.system.process import cores

ENDLESS_STEPS = 10_000  # where an episode is cut off in a game with no time limit
# It yields each episode with its number as it ends, and None wherever it may be stopped.
Player = Callable[[], Iterator[tuple[int, Episode] | None]]


class Stopped(Exception):  # noqa: N818
    """An evaluation was told to stop. Its finished episodes lean to short ones: drop them."""


class Evaluator:
    """Plays every seed that it is given to its end, so short episodes are not favoured.

    Each episode depends on its seed alone. If `compiled`, the game's JAX version is played. Else
    a user's game gets no more `copies` than it had in training, since it may not allow more.
    """

    def __init__(
        self,
        actor: Actor,
        mode: EvalMode,
        game: Game,
        *,
        compiled: bool,
        copies: int,
        stop: Event | None = None,
        platform: str | None = None,
    ) -> None:
        self.actor, self.mode, self.game, self.stop = actor, mode, game, stop or Event()
        self.compiled = CompiledPlayer(actor, mode, game, platform) if compiled else None
        self.threads = cores() if compiled or game.thread_safe else 1
        self.copies = (
            host.ROWS if game.thread_safe else min(copies, host.ROWS) if game.interleaves else 1
        )
        self.envs: list[list[Env]] = [[] for _ in range(self.threads)]

    def evaluate(
        self,
        weights: rl.Weights,
        seeds: Sequence[int],
        max_steps: int,
        on_episode: Callable[[], object] = lambda: None,
    ) -> list[Episode]:
        """Return an episode for each seed, in their order. Raise `Stopped` once `stop` is set."""
        episodes: dict[int, Episode] = {}
        abandoned = Event()

        def run(player: Player) -> None:
            for ended in player():
                if self.stop.is_set() or abandoned.is_set():
                    raise Stopped
                if ended:
                    episodes[ended[0]] = ended[1]
                    on_episode()

        make_players = self._compiled_players if self.compiled else self._host_players
        players = list(make_players(weights, seeds, max_steps))
        with seeded_globals(seeds[0]), ThreadPoolExecutor(self.threads) as threads:
            if min(self.threads, len(players)) <= 1:  # a user's game may need the main thread
                for player in players:
                    run(player)
            else:
                try:
                    for future in as_completed([threads.submit(run, each) for each in players]):
                        future.result()
                finally:
                    abandoned.set()
        return [episodes[number] for number in range(len(seeds))]

    def fill(self, envs: list[Env], copies: int) -> list[Env]:
        """Add environments to a thread's list. If the game allows fewer `copies`, those will do."""
        if not envs:
            envs.append(self.game.make_env())
        with suppress(UserError):
            while len(envs) < min(copies, self.copies):
                envs.append(self.game.make_env())
        self.copies = len(envs) if len(envs) < copies else self.copies
        return envs[:copies]

    def close(self) -> None:
        for envs in self.envs:
            while envs:
                envs.pop().close()

    def _compiled_players(
        self, weights: rl.Weights, seeds: Sequence[int], max_steps: int
    ) -> Iterable[Player]:
        """Return a player for each batch of seeds."""
        assert self.compiled
        numbered, rows = list(enumerate(seeds)), self.compiled.rows
        batches = (numbered[first : first + rows] for first in range(0, len(seeds), rows))
        return [partial(self.compiled.play, weights, batch, max_steps) for batch in batches]

    def _host_players(
        self, weights: rl.Weights, seeds: Sequence[int], max_steps: int
    ) -> Iterable[Player]:
        """Return a player for each thread. They all take their seeds from one queue."""
        waiting, copies = enumerate(seeds), min(self.copies, -(-len(seeds) // self.threads))

        def player(envs: list[Env]) -> Iterator[tuple[int, Episode] | None]:
            envs = self.fill(envs, copies)
            moments = host.play(self.actor, weights, self.mode, self.game, envs, waiting, max_steps)
            return (moment and (moment.number, moment.episode) for moment in moments)

        return (partial(player, envs) for envs in self.envs[: len(seeds)])
