"""The one training loop. It touches neither files nor the screen: it yields events."""

import math
import threading
from collections.abc import Generator, Mapping
from contextlib import closing, suppress
from itertools import count
from time import perf_counter

from rlcli.training.compiled_engine import CompiledEngine
from rlcli.training.engine import Engine
from rlcli.training.evaluation import Stopped
from rlcli.training.events import Event, Validating
from rlcli.training.host_engine import HostEngine
from rlcli.training.plan import Plan
from rlcli.training.tally import Tally
from rlcli.training.validation import Validator


def loop(plan: Plan, stop: threading.Event) -> Generator[Mapping[int, Event]]:
    """Train to the last step, to `--max-seconds` or `--stop-at`, or until `stop` is set.

    It yields one kind of event for all the seeds that are still going. However a seed ends, its
    last event is an epoch, which may be a short one.
    """
    settings, start = plan.settings, perf_counter()
    deadline = start + (settings.max_seconds or math.inf)
    going = {seed: Tally(plan, start) for seed in plan.seeds}
    engine: Engine = CompiledEngine(plan) if plan.compiled else HostEngine(plan)
    with closing(engine), closing(Validator(plan, stop)) as validator:
        for number in count(1):
            next_multiple = (engine.step // settings.epoch_steps + 1) * settings.epoch_steps
            last_step, epoch_start = min(next_multiple, settings.total_steps), perf_counter()
            while True:
                played = dict(zip(plan.seeds, engine.advance(last_step), strict=True))
                yield {seed: tally.add(engine.step, played[seed]) for seed, tally in going.items()}
                is_last = engine.step >= settings.total_steps or perf_counter() > deadline
                if is_last or engine.step >= last_step or stop.is_set():
                    break
            reports = dict(zip(plan.seeds, engine.report(), strict=True))
            seconds = perf_counter() - epoch_start

            validations = {}
            if settings.validation_episodes and not stop.is_set():
                yield dict.fromkeys(going, Validating(engine.step))
                with suppress(Stopped):
                    for seed in going:
                        validations[seed] = validator.validate(reports[seed].policy, seed, number)
            yield {
                seed: tally.epoch(number, reports[seed], validations.get(seed), seconds)
                for seed, tally in going.items()
            }
            going = {seed: tally for seed, tally in going.items() if not tally.reached}
            if not going or stop.is_set() or is_last:
                return
