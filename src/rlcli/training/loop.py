"""The one training loop. It touches neither files nor the screen: it yields events."""

import math
import threading
from collections import Counter
from collections.abc import Generator
from contextlib import closing, suppress
from itertools import count
from time import perf_counter

import jax
import numpy as np

from rlcli.training.collector import HostCollector
from rlcli.training.evaluation import Stopped
from rlcli.training.events import Epoch, Progress, Validating
from rlcli.training.learner import Learner
from rlcli.training.plan import Plan
from rlcli.training.validation import Validator
from rlcli.training.weights import named


def loop(plan: Plan, stop: threading.Event) -> Generator[Progress | Validating | Epoch]:
    """Train to the last step, to the score of `--stop-at`, or until `stop` is set.

    However it ends, the last event is an epoch, which may be a short one.
    """
    settings, game, agent = plan.settings, plan.game, plan.agent
    start, episode_count, best_score = perf_counter(), 0, -math.inf
    with (
        closing(Learner(plan)) as learner,
        closing(HostCollector(settings, game, agent)) as collector,
        closing(Validator(plan, stop)) as validator,
    ):
        for number in count(1):
            first_step, epoch_start = collector.step, perf_counter()
            next_multiple = (first_step // settings.epoch_steps + 1) * settings.epoch_steps
            last_step = min(next_multiple, settings.total_steps)
            episodes, value, actions = [], 0.0, Counter[int]()
            while True:
                rollout, values, ended = collector.collect(learner.actor)
                learner.submit(rollout)
                episodes += [episode for _, episode in ended]
                value += float(values.sum())
                if rollout.action.ndim == 2:  # discrete
                    actions.update(np.ravel(rollout.action).tolist())
                yield Progress(collector.step, ended)
                if collector.step >= last_step or stop.is_set():
                    break
            weights, loss = learner.report()
            trained = perf_counter()

            validation = None
            if settings.validation_episodes and not stop.is_set():
                yield Validating(collector.step)
                with suppress(Stopped):
                    validation = validator.validate(weights, number)
            reached = validation is not None and validation.reached
            # Until a policy has a score, the newest is the best that is known.
            score = validation.score if validation else -math.inf
            best, best_score = reached or score >= best_score, max(score, best_score)

            steps, episode_count = collector.step - first_step, episode_count + len(episodes)
            yield Epoch(
                number=number,
                step=collector.step,
                episode_count=episode_count,
                episodes=episodes,
                value=value / steps,
                epsilon=agent.epsilon(collector.step),
                loss=loss,
                action_shares={
                    name: actions[index] / steps
                    for index, name in enumerate(game.action_names if actions else ())
                },
                steps_per_second=steps / (trained - epoch_start),
                seconds=perf_counter() - start,
                validation=validation,
                weights=named(jax.device_get(weights)),
                best=best,
            )
            if reached or stop.is_set() or collector.step >= settings.total_steps:
                return
