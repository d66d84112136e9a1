"""Playing whole episodes. `test`, `display` and, unless it is compiled, validation use `play`."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from queue import Empty, SimpleQueue
from threading import Event
from typing import NamedTuple

from rlcli.rl.agent import Decision
from rlcli.games.interface import Env, Game
from rlcli.process import cores
from rlcli.evaluation.episodes import Episode
from rlcli.evaluation.policy import Policy

ENDLESS_STEPS = 10_000  # where an episode is cut off in a game with no time limit


class Moment(NamedTuple):
    """A decision, its reward, and the episode up to it."""

    decision: Decision
    reward: float
    episode: Episode
    over: bool
    watched: Mapping[str, float]


def play(policy: Policy, env: Env, seed: int, max_steps: int) -> Iterator[Moment]:
    """One episode, which the seed alone decides."""
    policy = policy.twin()
    policy.reset(seed)
    observation, _ = env.reset(seed=seed)
    score, length, over = 0.0, 0, False
    while not over:
        decision = policy.decide(observation)
        observation, reward, terminated, truncated, info = env.step(policy.action_of(decision))
        score, length = score + float(reward), length + 1
        over = terminated or truncated or length == max_steps
        metrics = {name: info[name] for name in policy.game.metric_names}
        episode = Episode(score, length, over and not terminated, metrics)
        watched = {name: info[name] for name in policy.game.watched}
        yield Moment(decision, float(reward), episode, over, watched)


class Evaluator:
    """Plays episodes on environments that it keeps: side by side, if the game allows threads."""

    def __init__(self, game: Game, stop: Event | None = None) -> None:
        self.game, self.stop, self.closed = game, stop or Event(), False
        self.idle: SimpleQueue[Env] = SimpleQueue()
        self.threads = ThreadPoolExecutor(cores())

    def episodes(self, policy: Policy, seeds: Sequence[int], max_steps: int) -> Iterator[Episode]:
        """An episode for each seed, in their order. Once `stop` is set, it raises `Stopped`."""
        each = self.threads.map if self.game.thread_safe else map
        return each(lambda seed: self._episode(policy, seed, max_steps), seeds)

    def close(self) -> None:
        self.closed = True
        self.threads.shutdown(cancel_futures=True)
        while not self.idle.empty():
            self.idle.get().close()

    def _episode(self, policy: Policy, seed: int, max_steps: int) -> Episode:
        try:
            env = self.idle.get_nowait()
        except Empty:
            env = self.game.make_env()
        try:
            moments = play(policy, env, seed, max_steps)
            while not (self.closed or self.stop.is_set()):
                if (moment := next(moments)).over:
                    return moment.episode
            raise Stopped
        finally:
            self.idle.put(env)


class Stopped(Exception):  # noqa: N818
    """An evaluation was told to stop. Its finished episodes lean to short ones: drop them."""
