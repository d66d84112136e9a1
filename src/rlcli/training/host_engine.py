"""Training on environments that are stepped in Python: a collector beside a learner."""

import numpy as np

from rlcli.runs.states import Snapshot
from rlcli.training.collector import HostCollector
from rlcli.training.engine import Played, Report
from rlcli.training.learner import Learner
from rlcli.training.plan import Plan


class HostEngine:
    def __init__(self, plan: Plan) -> None:
        self.learner = Learner(plan)
        self.collector = HostCollector(plan.settings, plan.game, plan.agent)
        self.step, self.actions = 0, np.arange(len(plan.game.action_names))

    def advance(self, until: int) -> list[Played]:
        rollout, values, episodes = self.collector.collect(self.learner.actor)
        self.learner.submit(rollout)
        self.step = self.collector.step
        discrete = np.ravel(rollout.action) if rollout.action.ndim == 2 else np.zeros(0, int)
        return [
            Played(episodes, float(values.sum()), np.bincount(discrete, None, len(self.actions)))
        ]

    def report(self) -> list[Report]:
        return [self.learner.report()]

    def snapshot(self) -> Snapshot:
        parts = self.learner.snapshot(), self.collector.snapshot()
        return Snapshot(parts[0].arrays | parts[1].arrays, parts[0].facts | parts[1].facts)

    def restore(self, saved: Snapshot) -> bool:
        self.learner.restore(saved)
        exact, self.step = self.collector.restore(saved), saved.facts["step"]
        return exact

    def close(self) -> None:
        self.learner.close()
        self.collector.close()
