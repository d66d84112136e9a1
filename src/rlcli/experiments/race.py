"""`rlcli train auto`: a race between recipes, whose winner becomes an ordinary run.

Each recipe is a run of its own, which trains for a turn and is then saved. All have the same seed,
and so the same episodes of validation.
"""

import math
import shutil
import tempfile
import tomllib
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import wait
from contextlib import closing
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple, Self

from rlcli.agents.registry import AGENTS
from rlcli.errors import UserError, file_access
from rlcli.experiments.settings import AutoSettings
from rlcli.experiments.worker import Processes, problem_of, serve
from rlcli.rollout.random_play import Survey
from rlcli.runs import folder
from rlcli.runs.parts import Parts, remember, settings_of
from rlcli.runs.states import SavedState
from rlcli.runs.table import read_columns
from rlcli.settings import layers
from rlcli.settings.common import Settings
from rlcli.settings.fields import number
from rlcli.system import process
from rlcli.system.devices import visible_gpus
from rlcli.system.signals import StopRequest, stop_on_signal
from rlcli.training.config import MOST_STEPS, RunConfig, resolve
from rlcli.training.events import Epoch, Events, Finished, Progress
from rlcli.training.memory import check_memory
from rlcli.training.preflight import preflight, score_baseline
from rlcli.training.resuming import resumption

WORKER = "rlcli.experiments.race"
FIRST_ROUND, LATER_ROUND = 0.28, 0.14  # shares of the budget
DECAY_START = 0.7  # after the race, so that the winner's length may change until then
FEWEST_RECIPES, USUAL_RECIPES, SHORTEST_TURN = 2, 4, 12
SLOW_STEP = 0.002  # seconds
VALIDATION_EPISODES = 8
PARTS = ("game", "wrappers", "torso", "callbacks")


@dataclass
class Racer:
    """A recipe's run. `scores` has its best validation after each turn."""

    name: str
    settings: Settings
    folder: Path = Path()
    scores: list[float] = field(default_factory=list)
    state: str = "waiting"  # then racing, paused, and finished, dropped or failed
    problem: str = ""

    def record(self) -> dict[str, Any]:
        return folder.record_if_begun(self.folder)

    def score(self) -> float:
        """Return its best validation or, with none, what its latest episodes of training scored."""
        if (score := (record := self.record()).get("best_validation_reward")) is not None:
            return float(score)
        if not record.get("saved_step"):
            return -math.inf
        returns = read_columns(self.folder / folder.EPISODES, ["return"], may_be_torn=True)[
            "return"
        ]
        return float(returns[-VALIDATION_EPISODES:].mean()) if len(returns) else -math.inf

    def rank(self) -> tuple[bool, bool, float]:
        return not self.problem, bool(self.record().get("reached")), self.score()

    def may_catch_up(self, leader: Self) -> bool:
        """Return whether two more turns like its last would take it past the leader."""
        gain = self.scores[-1] - self.scores[-2] if len(self.scores) > 1 else math.inf
        return self.scores[-1] + 2 * gain > leader.scores[-1] and not leader.record().get("reached")

    def summary(self) -> dict[str, Any]:
        score, step = self.score(), self.record().get("step", 0)
        return {
            "recipe": self.name,
            "step": step,
            "score": score if score > -math.inf else None,
            "state": self.state,
        }


class Standing(NamedTuple):
    """The racers' summaries after so many `seconds`. The last has the `reason` for the choice."""

    seconds: float
    racers: list[dict[str, Any]]
    reason: str = ""


class Race:
    """Checks all that the user asked for as it is made, and changes no file until it is run."""

    def __init__(self, flags: layers.Values, out: Path | None, baseline: Any = None) -> None:
        self.start, self.out = perf_counter(), out
        given = {key: value for key, value in flags.items() if value is not None}
        own: Any = AutoSettings.parse(
            {k: v for k, v in given.items() if k not in (*PARTS, "trust")}
        )
        if out:
            folder.check_free(out)
        self.budget, self.track = own.max_seconds, own.track
        # Another process can be given only names, and each racer has as many copies as are allowed.
        names = [x for key in PARTS for x in layers.as_list(given.get(key, []))]
        is_alone = own.envs or own.workers or not all(isinstance(x, str) for x in names)
        self.jobs, self.racers = 1 if is_alone else process.cores(), list[Racer]()
        for name, config in _recipes(given, own):
            try:
                self.jobs = min(self.jobs, check_memory(config, config.agent()))
            except UserError:  # such as a replay that does not fit
                if name == "ppo":
                    raise
                continue
            self.config = config
            self.racers.append(Racer(name, config.settings))
            turns = int(FIRST_ROUND * self.budget * self.jobs / SHORTEST_TURN)
            if len(self.racers) >= max(min(turns, max(USUAL_RECIPES, self.jobs)), FEWEST_RECIPES):
                break
        self.overrides = {key: given[key] for key in PARTS if key in given} | {
            "callbacks": given.get("callbacks", [])
        }
        self.metadata: dict[str, Any] = {
            "notices": preflight(self.config),
            "command": folder.command_line(),
        }
        if baseline is not None:
            seed, trust = self.config.settings.seed, bool(given.get("trust"))
            self.metadata["baseline"] = score_baseline(self.config, baseline, [seed], trust=trust)[
                seed
            ]
        self.interrupted: Finished | None = None

    def standings(self) -> Generator[Standing]:
        """Race. However that ends, the leader's run is left in `root`, and the others are gone."""
        self.root = folder.make_root(self.out, self.config.settings.changed(agent="auto"))
        with stop_on_signal() as stop, folder.locked(self.root):
            folder.check_free(self.root)
            with file_access(f"write to {self.root}"):
                course = Path(tempfile.mkdtemp(prefix="race-", dir=self.root))
            for racer in self.racers:
                racer.folder = folder.make_root(course / racer.name, racer.settings)
                with folder.locked(racer.folder):
                    folder.claim(racer.folder, racer.settings, None)
            try:
                yield from self._rounds(stop)
            finally:
                last = self._promote(course)
            yield last
        self.interrupted = Finished(self.root, stop.cause) if stop.cause else None

    def rest(self) -> Events:
        """Give the winner what is left of the budget, unless it has finished."""
        if not folder.has_finished(self.root):
            saved = SavedState.newest(self.root)
            seconds = (saved.metadata["seconds"] if saved else 0) + max(self._seconds_left(), 0.1)
            with _resumption(self.root, self.overrides, max_seconds=seconds) as resumed:
                yield from resumed.events()
        if folder.has_finished(self.root) and (saved := SavedState.newest(self.root)):
            length = {"steps": saved.metadata["length"]["total"], "steps_limit": 0}
            timed = settings_of(self.root)
            if saved.metadata["seconds"] > (timed.max_seconds or math.inf):
                length["last_step"] = folder.record(self.root)["step"]
            alone = timed.changed(**length, max_seconds=None, fit_seconds=False)
            with file_access(f"write to {self.root}"):
                folder.rewrite_settings(self.root, alone)
            if alone.track:
                with _resumption(self.root, self.overrides):  # which sends what the tracker lacks
                    pass

    def _rounds(self, stop: StopRequest) -> Iterator[Standing]:
        """Halve the field after each round, until the leader has no rival."""
        field, share = self.racers, FIRST_ROUND
        while not stop.is_set():
            seconds = min(share * self.budget, self._seconds_left())
            yield from self._round(field, seconds / math.ceil(len(field) / self.jobs), stop)
            ranked = sorted(self.racers, key=Racer.rank, reverse=True)
            leader, paused = ranked[0], [each for each in ranked if each.state == "paused"]
            if leader.state == "finished":
                field = [each for each in paused if each.may_catch_up(leader)][
                    : max(len(field) // 2, 1)
                ]
            else:
                field = paused[: (len(field) + 1) // 2]
            for racer in paused:
                racer.state = racer.state if racer in field else "dropped"
            if field in ([], [leader]) or self._seconds_left() < LATER_ROUND * self.budget:
                return
            share = LATER_ROUND

    def _round(
        self, field: Sequence[Racer], seconds: float, stop: StopRequest
    ) -> Iterator[Standing]:
        turn = self.overrides | {"seconds": seconds}
        if self.jobs == 1:
            for racer in field:
                racer.state, problem = "racing", ""
                try:
                    for last in () if stop.is_set() else _turn(racer.folder, turn):
                        if isinstance(last, Finished) and last.interrupted_by:
                            stop.cause = last.interrupted_by
                            stop.set()
                        elif isinstance(last, Epoch):
                            yield self._standing()
                except UserError as error:
                    problem = str(error)
                _end_turn(racer, problem)
            return
        with closing(Processes(min(self.jobs, len(field)), visible_gpus(), WORKER)) as workers:
            futures = [(racer, workers.submit(racer.folder, turn)) for racer in field]
            while futures and not stop.is_set():
                wait([future for _, future in futures], timeout=0.25)
                for racer, future in futures[:]:
                    racer.state = "racing" if future.running() else racer.state
                    if future.done():
                        futures.remove((racer, future))
                        _end_turn(racer, problem_of(fault) if (fault := future.exception()) else "")
                yield self._standing()
        for racer, _ in futures:
            _end_turn(racer, "")

    def _promote(self, course: Path) -> Standing:
        """Move the leader's run into the root, with its record last, and remove the others."""
        winner, *others = sorted(self.racers, key=Racer.rank, reverse=True)
        if winner.problem and not winner.record().get("saved_step"):
            shutil.rmtree(course)
            raise UserError(winner.problem)
        reason = _reason(winner, others)
        for racer in self.racers:
            is_out = racer.state not in ("finished", "failed")
            racer.state = "won" if racer is winner else "dropped" if is_out else racer.state
        last = self._standing()._replace(reason=reason)
        with file_access(f"write to {self.root}"):
            if not winner.record():
                folder.create(winner.folder, winner.settings)
            folder.update(
                winner.folder, race={"recipes": last.racers, "reason": reason}, **self.metadata
            )
            folder.rewrite_settings(winner.folder, winner.settings.changed(track=self.track))
            for path in sorted(
                winner.folder.iterdir(), key=lambda path: path.name == folder.RECORD
            ):
                if path.name not in (folder.LOCK, folder.OUTPUT):
                    path.rename(self.root / path.name)
            shutil.rmtree(course)
        remember(self.root, winner.settings, self.config.parts._replace(agent=None))
        return last

    def _standing(self) -> Standing:
        return Standing(perf_counter() - self.start, [racer.summary() for racer in self.racers])

    def _seconds_left(self) -> float:
        return self.budget - (perf_counter() - self.start)


def _recipes(given: layers.Values, own: Any) -> Iterator[tuple[str, RunConfig]]:
    """Yield the recipes that suit the game, with their names."""
    open_ended = {"max_seconds": own.max_seconds, "fit_seconds": True, "steps_limit": MOST_STEPS}
    flags = {key: value for key, value in given.items() if key != "track"} | open_ended
    if own.envs == 1:
        flags["validation_episodes"] = 0
    plain = resolve("ppo", flags)
    game = plain.game
    if own.envs and own.envs > 1:  # validation needs a copy, or a batch of its own
        flags["envs"] = own.envs // 2 if game.resets_itself else own.envs - 1
    episodes = plain.settings.validation_episodes
    # A game of opponents is won or lost, so a few episodes cannot rank its recipes.
    few = episodes if game.has_opponents else min(episodes, VALIDATION_EPISODES)
    flags.setdefault("validation_episodes", few)
    flags["sides"] = game.sides
    if not game.has_opponents:  # self-play needs its long fall of the entropy bonus
        flags["decay_start"] = DECAY_START
    is_batch = game.compiled or game.resets_itself
    speed = math.inf if is_batch else Survey.of(game, steps=100, seconds=1).steps_per_second
    traits = {"slow" if speed * SLOW_STEP < 1 else "quick", *plain.traits}
    flags["validation_max_steps"] = plain.settings.validation_max_steps
    text = (files("rlcli.experiments") / "recipes.toml").read_text("utf-8")
    for name, recipe in tomllib.loads(text).items():
        suits = traits.isdisjoint(recipe.get("not_for", ()))
        if suits and AGENTS[recipe["agent"]].takes(game.spec.actions):
            values = recipe.get("settings", {}) | flags
            yield name, resolve(recipe["agent"], values, traits=plain.traits)


def _reason(winner: Racer, others: Sequence[Racer]) -> str:
    if winner.record().get("reached"):
        return f"{winner.name} confirmed the score."
    if not others or (second := others[0].score()) == -math.inf:
        return f"{winner.name} has no rival with a score."
    if (score := winner.score()) == second:
        return (
            f"{winner.name} ties with {others[0].name} at {number(score)}, and is the more usual."
        )
    return f"{winner.name} leads: it scores {number(score)}, and {others[0].name} {number(second)}."


def _end_turn(racer: Racer, problem: str) -> None:
    racer.scores.append(racer.score())
    racer.problem = problem
    racer.state = (
        "failed" if problem else "finished" if folder.has_finished(racer.folder) else "paused"
    )


def _resumption(run: Path, overrides: layers.Values, **length: Any) -> Any:
    parts = {key: overrides[key] for key in ("game", "wrappers", "torso") if key in overrides}
    return resumption(run, Parts(**parts), overrides["callbacks"], **length)


def _turn(run: Path, overrides: layers.Values) -> Iterator[Any]:
    """Train until the epoch that ends nearest to the turn's seconds, and yield the events."""
    last = start = perf_counter()
    with _resumption(run, overrides) as resumed, closing(resumed.events()) as training:
        for events in training:
            (event,), now = events.values(), perf_counter()
            yield event
            if isinstance(event, Epoch):
                if now + (now - last) / 2 - start > overrides["seconds"]:
                    return
                last = now
            elif isinstance(event, Progress) and now - start > 2.5 * overrides["seconds"]:
                return


def _work(run: Path, overrides: dict[str, Any]) -> None:
    process.trains_one_run.set()
    for _ in _turn(run, overrides):
        pass


if __name__ == "__main__":
    serve(_work)
