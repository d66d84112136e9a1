"""Training on environments that are stepped in Python: a collector beside a learner."""

from rlcli.rollout.host import HostCollector
from rlcli.runs.states import Snapshot
from rlcli.training.engines import Played, Report
from rlcli.training.engines.devices import host_devices
from rlcli.training.learner import Learner
from rlcli.training.plan import Plan


class HostEngine:
    def __init__(self, plan: Plan) -> None:
        settings, self.actions = plan.settings, plan.game.spec.actions
        devices = host_devices(plan)
        self.learner = Learner(plan, devices)
        envs = plan.game.make_envs(settings.envs, settings.workers, devices.busy_cores)
        self.collector = HostCollector(
            plan.agent, envs, settings.envs, settings.rollout_steps, settings.seed, devices.actor
        )
        self.collector.explore = plan.shared("explore", self.collector.explore)
        self.step = 0

    def advance(self, until: int) -> list[Played]:
        rollout, values, episodes = self.collector.collect(self.learner.actor)
        figures = self.learner.submit(rollout, self.step)
        self.step = self.collector.step
        reward, value = float(rollout.reward.sum()), float(values.sum())
        return [Played(episodes, reward, value, self.actions.counts(rollout.action), figures)]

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
