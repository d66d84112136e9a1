"""Training a search's runs one after another, with the same compiled programs where they fit."""

from collections.abc import Callable
from pathlib import Path

from rlcli.experiments.tuning.search import Search
from rlcli.runs import folder
from rlcli.settings.common import Settings
from rlcli.training.callbacks import EpochEnd, load_callbacks
from rlcli.training.config import resolve
from rlcli.training.events import Events, Finished
from rlcli.training.plan import Plan, plan_of
from rlcli.training.resuming import resumption
from rlcli.training.run import run

MOST_PLANS = 8  # whose programs are kept in memory


class Trainer:
    def __init__(self, search: Search) -> None:
        self.search, self.plans = search, dict[str, Plan]()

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
        return _to_the_end(run(self.plan(settings)._replace(out=out, callbacks=own)))

    def plan(self, settings: Settings) -> Plan:
        traced = getattr(self.search.resolved.kind.load(), "hyperparameters", ())
        key = settings.model_dump_json(exclude={"seed", "epoch_steps", *traced})
        if (plan := self.plans.pop(key, None)) is None:
            request = self.search.request
            varied = settings.model_dump(mode="json", include={*self.search.space})
            resolved = resolve(request.agent, request.flags | varied, request.config)
            plan = plan_of(resolved._replace(settings=settings), None, None)
        self.plans = dict([*self.plans.items(), (key, plan)][-MOST_PLANS:])
        return plan._replace(settings=settings, agent=plan.agent.retuned(settings))


def _to_the_end(training: Events) -> list[Finished]:
    return [x for events in training for x in events.values() if isinstance(x, Finished)]
