"""Training on environments that are stepped in Python: a collector beside a learner."""

import jax

from rlcli.evaluation.seeds import Stream
from rlcli.runs.states import Snapshot
from rlcli.training.collector import HostCollector
from rlcli.training.engine import Played, Report
from rlcli.training.learner import Learner
from rlcli.training.plan import Plan


class HostEngine:
    def __init__(self, plan: Plan) -> None:
        settings, self.actions = plan.settings, plan.game.spec.actions
        key = jax.device_put(jax.random.key(Stream.AGENT.seed(settings.seed)), plan.device)
        self.learner = Learner(plan.agent, key, plan.start)
        envs = plan.game.make_envs(settings.envs, settings.workers)
        self.collector = HostCollector(
            plan.agent, envs, settings.envs, settings.rollout_steps, settings.seed, plan.device
        )
        self.step = 0

    def advance(self, until: int) -> list[Played]:
        rollout, values, episodes = self.collector.collect(self.learner.actor)
        figures = self.learner.submit(rollout, self.step)
        self.step = self.collector.step
        return [Played(episodes, float(values.sum()), self.actions.counts(rollout.action), figures)]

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
