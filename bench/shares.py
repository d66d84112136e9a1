"""Where a run's time goes: python bench/shares.py train dddqn --game Pong

It is the command `rlcli` with a clock on each part, for games that are stepped in Python. Learning
may overlap with playing, so its share is the time that the run waits for it.
"""

import threading
import time
from collections import Counter
from contextlib import suppress
from functools import wraps
from typing import Any

import psutil

from rlcli.cli.app import main
from rlcli.games.action_log import ActionLog
from rlcli.rollout.host import HostLoop
from rlcli.runs import checkpoints, states
from rlcli.training.engines.host import Learner
from rlcli.training.validation import Validator

PARTS = {
    "the game": [(ActionLog, "step"), (ActionLog, "reset")],
    "acting": [(HostLoop, "collect")],
    "waiting for learning": [(Learner, "wait")],
    "validation": [(Validator, "validate")],
    "saving": [(checkpoints, "save"), (states, "save")],
}
seconds: Counter[str] = Counter()
gigabytes: list[float] = []


def clock(part: str, owner: Any, name: str) -> None:
    function = getattr(owner, name)

    @wraps(function)
    def clocked(*args: Any, **kwargs: Any) -> Any:
        start = time.perf_counter()
        result = function(*args, **kwargs)
        seconds[part] += time.perf_counter() - start
        return result

    setattr(owner, name, clocked)


def watch_memory() -> None:
    while True:
        time.sleep(30)
        gigabytes.append(psutil.Process().memory_info().rss / 1e9)


for part, places in PARTS.items():
    for place in places:
        clock(part, *place)
threading.Thread(target=watch_memory, daemon=True).start()
began = time.perf_counter() - time.process_time()  # until here, it has only imported
with suppress(SystemExit):
    main()
whole = time.perf_counter() - began
seconds["acting"] -= seconds["the game"]
seconds["start-up and the rest"] = whole - seconds.total()
for part, spent in [*seconds.items(), ("all", whole)]:
    print(f"{part:22} {spent:7.1f} s {spent / whole:7.1%}")
print("GB every 30 seconds:", *(f"{each:.2f}" for each in gigabytes))
