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
    """A second signal is handled as it was before, so two presses of Ctrl-C leave at once."""
    request = StopRequest()
    # Only the main thread may handle signals, and it alone receives them.
    in_main = threading.current_thread() is threading.main_thread()
    usual = {number: signal.getsignal(number) for number in SIGNALS if in_main}

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def ask_to_stop(number: int, _: FrameType | None) -> None:
        request.cause = signal.Signals(number)
        request.set()
        restore()

    for number in usual:
        signal.signal(number, ask_to_stop)
    try:
        yield request
    finally:
        restore()
