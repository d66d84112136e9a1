"""Signals as a request to stop, which the loop honours where it can save."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from rlcli.system.process import ALWAYS_STOP, STOP_SIGNALS, stepped

saving = threading.Lock()  # held while a state is written, so that nothing ends the process


class StopRequest(threading.Event):
    cause: signal.Signals | None = None


@contextmanager
def stop_on_signal() -> Iterator[StopRequest]:
    """A second Ctrl-C leaves at once. A second SIGTERM does not: a scheduler may send several.

    The other signals are taken only where they would kill the process. So `nohup` keeps working.
    """
    request = StopRequest()
    # Only the main thread may handle signals, and it alone receives them.
    in_main = threading.current_thread() is threading.main_thread()
    usual = {
        number: signal.getsignal(number)
        for number in STOP_SIGNALS
        if in_main and (number in ALWAYS_STOP or signal.getsignal(number) == signal.SIG_DFL)
    }

    def ask_to_stop(number: int, _: FrameType | None) -> None:
        request.cause = request.cause or signal.Signals(number)
        request.set()
        signal.signal(signal.SIGINT, usual[signal.SIGINT])

    for number in usual:
        signal.signal(number, ask_to_stop)
    try:
        yield request
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)


def give_up_after(seconds: float, code: int, last_words: Callable[[], None] = lambda: None) -> None:
    """End the process once its game has made no step for so long. A save is finished first."""
    stepped.clear()
    while stepped.wait(seconds):
        stepped.clear()
    with saving:
        last_words()
        os._exit(code)
