"""The Python interface: what the commands do, as functions.

A game, a wrapper, a torso, an agent or a callback may be named as on the command line, or be the
object itself. Bad input raises `UserError`.
"""

from collections import deque
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, cast

from rlcli.errors import UserError, unknown
from rlcli.evaluation.evaluation import Evaluation, paired
from rlcli.evaluation.loading import SavedPolicy
from rlcli.evaluation.policy import Policy
from rlcli.evaluation.settings import PlaySettings
from rlcli.experiments.race import Race
from rlcli.experiments.tuning.layout import refuse_part_of_search
from rlcli.plugins.importing import refuse_while_importing
from rlcli.runs.parts import Parts
from rlcli.settings.layers import as_list
from rlcli.system.paths import at_home, shown
from rlcli.training.events import Events, Finished
from rlcli.training.resuming import resumption
from rlcli.training.run import NewRun

StrPath = str | PathLike[str]


@at_home()
def train(
    agent: Any,
    game: Any = None,
    *,
    out: StrPath | None = None,
    config: StrPath | None = None,
    seeds: int | None = None,
    baseline: Any = None,
    progress_bar: bool = False,
    **settings: Any,
) -> Path:
    """Train an agent, and return the run's folder, or the folder of its `seeds`.

    A setting is named like its flag, with underscores: `learning_rate=1e-4`, `preset="original"`,
    `game_args={"stack": 2}`, `torso=Net`, `wrappers=[...]`, `callbacks=[...]`. `game` may be left
    to the `config` file. Nothing is printed without `progress_bar`. Ctrl-C saves the run, then
    raises `KeyboardInterrupt`.
    """
    refuse_while_importing()
    if isinstance(baseline, bool | int | float):  # no policy, but a setting such as REINFORCE's
        settings, baseline = settings | {"baseline": baseline}, None
    if agent == "auto":
        if config is not None or seeds is not None:
            raise UserError("auto chooses the settings of one run.\nLeave out config and seeds.")
        race = Race(
            {"game": game, **settings}, None if out is None else Path(out).absolute(), baseline
        )
        return _as_given(_race(race, progress_bar), out)
    run = NewRun.of(
        agent,
        {"game": game, **settings},
        out=None if out is None else Path(out).absolute(),
        config=None if config is None else Path(config).absolute(),
        seeds=seeds,
        baseline=baseline,
    )
    last = _to_the_end(run.events(), progress_bar)
    return _as_given(last.folder if seeds is None else last.folder.parent, out)


@at_home()
def resume(
    run: StrPath,
    *,
    steps: int | None = None,
    max_seconds: float | None = None,
    device: str | None = None,
    callbacks: Sequence[Any] | None = None,
    progress_bar: bool = False,
    **parts: Any,
) -> Path:
    """Go on with a run as `rlcli resume` does, and return its folder.

    `callbacks` replace those that the run had. `parts` are as for `load`.
    """
    refuse_while_importing()
    refuse_part_of_search(_path(run))
    length = {"steps": steps, "max_seconds": max_seconds}
    callbacks = None if callbacks is None else as_list(callbacks)
    with resumption(_path(run), _parts(parts), callbacks, device, **length) as resumed:
        if resumed.groups:
            _to_the_end(resumed.events(), progress_bar)
        return _as_given(resumed.root, run)


@at_home()
def load(path: StrPath, player: str | int | None = None, **parts: Any) -> Policy:
    """Open a checkpoint, or the best one of a run.

    `agent=`, `game=`, `wrappers=` and `torso=` give a part again that has moved, or that no name
    can bring back, such as a function. `game_args=` changes some of the stored game arguments.
    `trust=True` lets the run name a file that you never have. In a game for several, `player=`
    names the one for whom the policy acts.
    """
    return SavedPolicy(_path(path), _parts(parts)).policy().of_player(player)


@at_home()
def test(
    run: StrPath | None = None,
    episodes: int = 10,
    *,
    policy: Any = None,
    baseline: Any = None,
    opponent: Any = None,
    seed: int = 0,
    max_steps: int | None = None,
    epsilon: float | None = None,
    deterministic: bool | None = None,
    progress_bar: bool = False,
    **parts: Any,
) -> dict[str, Any]:
    """Score a checkpoint, or a run's best, and return the object that `rlcli test --json` prints.

    A `policy`, a `baseline` or an `opponent` is a run, "random", an ONNX file, or a function.
    `deterministic` is `--greedy` if True and `--sample` if False. `parts` are as for `load`.
    """
    values = {"episodes": episodes, "seed": seed, "max_steps": max_steps, "epsilon": epsilon}
    settings = PlaySettings.parse(values | {"greedy": deterministic}, "option")
    if (run is None) == (policy is None):
        raise UserError("Give a run, or else policy= and game=.")
    given = _parts(parts)
    evaluation = Evaluation.open(policy if run is None else _path(run), settings, given)
    evaluation = evaluation.against(opponent, trust=given.trust)
    other = None if baseline is None else evaluation.beside(baseline, trust=given.trust)
    play: Any = Evaluation.episodes
    if progress_bar:
        from rlcli.cli.views.testing import episodes_with_bar as play
    report = evaluation.report(episodes := play(evaluation))
    return report | ({"baseline": paired(episodes, play(other))} if other else {})


test.__test__ = False  # type: ignore[attr-defined]  # or pytest would collect it, once imported


def _path(run: StrPath) -> Path:
    if not isinstance(run, str | PathLike):
        raise UserError(
            f"Give the path of a run or a checkpoint, not a {type(run).__name__}.\n"
            "rlcli.train returns one."
        )
    return Path(run).absolute()


def _as_given(folder: Path, given: StrPath | None) -> Path:
    return folder if Path(given or "").is_absolute() else shown(folder)


def _parts(given: dict[str, Any]) -> Parts:
    for key in given.keys() - set(Parts._fields):
        raise unknown("argument", key, Parts._fields, "docs/python.md lists the arguments.")
    wrappers = given.get("wrappers")
    return Parts(**given)._replace(wrappers=None if wrappers is None else as_list(wrappers))


def _to_the_end(events: Events, progress_bar: bool) -> Finished:
    if progress_bar:
        from rlcli.cli.views.training import follow

        last = follow(events)[-1]
    else:
        *_, event = deque(events, maxlen=1).pop().values()
        assert isinstance(event, Finished)
        last = event
    last.signal_again()
    return last


def _race(race: Race, progress_bar: bool) -> Path:
    if progress_bar:
        from rlcli.cli.views.racing import follow

        follow(race).signal_again()
        return race.root
    deque(race.standings(), maxlen=0)
    if race.interrupted:
        race.interrupted.signal_again()
    else:
        for events in deque(race.rest(), maxlen=1):
            cast(Finished, next(iter(events.values()))).signal_again()
    return race.root
