"""Ctrl-C and SIGTERM as a request to stop, which the loop honours where it can save."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

SIGNALS = (signal.SIGINT, signal.SIGTERM)


class StopRequest(threading.Event):
    cause: signal.Signals | None = None


@contextmanager
def stop_on_signal() -> Iterator[StopRequest]:
    """A second Ctrl-C leaves at once. A second SIGTERM does not: a scheduler may send several."""
    request = StopRequest()
    # Only the main thread may handle signals, and it alone receives them.
    in_main = threading.current_thread() is threading.main_thread()
    usual = {number: signal.getsignal(number) for number in SIGNALS if in_main}

    def ask_to_stop(number: int, _: FrameType | None) -> None:
        request.cause = signal.Signals(number)
        request.set()
        signal.signal(signal.SIGINT, usual[signal.SIGINT])

    for number in usual:
        signal.signal(number, ask_to_stop)
    try:
        yield request
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
