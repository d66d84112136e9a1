"""Training a search's runs one after another, with the same compiled programs where they fit."""

from collections.abc import Callable, Sequence
from pathlib import Path

from rlcli.experiments.tuning.search import Search
from rlcli.plugins import Plugin
from rlcli.runs import folder
from rlcli.settings.common import Settings
from rlcli.training.callbacks import EpochEnd, load_callbacks
from rlcli.training.config import resolve
from rlcli.training.events import Events, Finished
from rlcli.training.memory import check_memory
from rlcli.training.resuming import resumption
from rlcli.training.run import NewRun

MOST_AGENTS = 8  # whose programs are kept in memory


class Trainer:
    def __init__(self, search: Search) -> None:
        self.search, self.built = search, dict[str, NewRun]()

    def train(
        self, settings: Settings, out: Path, *callbacks: Callable[[EpochEnd], bool]
    ) -> list[Finished]:
        """Train a run from wherever it was left, to its end or to a signal."""
        resolved = self.search.resolved
        own = [*resolved.callbacks, *load_callbacks(callbacks)]
        if folder.record_if_begun(out):
            parts = resolved.parts._replace(game_args=resolved.chosen["game_args"] or None)
            with resumption(out, parts, own) as resumed:
                return _to_the_end(resumed.events())
        (out / folder.CONFIG).unlink(missing_ok=True)  # a kill may have left it alone
        return _to_the_end(self.new_run(settings, out, own).events())

    def new_run(self, settings: Settings, out: Path, callbacks: Sequence[Plugin] = ()) -> NewRun:
        """Reuse the agent of a run that differed only in its seed and `hyperparameters`."""
        traced = getattr(self.search.resolved.kind.load(), "hyperparameters", ())
        key = settings.model_dump_json(exclude={"seed", "epoch_steps", *traced})
        if (like := self.built.pop(key, None)) is None:
            request = self.search.request
            varied = settings.model_dump(mode="json", include={*self.search.space})
            config = resolve(request.agent, request.flags | varied, request.config)
            config = config._replace(settings=settings)
            like = NewRun(config, config.agent(), out)
            check_memory(config, like.agent)
        self.built = dict([*self.built.items(), (key, like)][-MOST_AGENTS:])
        config = like.config._replace(settings=settings, callbacks=callbacks)
        return NewRun(config, like.agent.retuned(settings), out)


def _to_the_end(training: Events) -> list[Finished]:
    return [x for events in training for x in events.values() if isinstance(x, Finished)]
