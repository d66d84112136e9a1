"""Answering a signal at once, even while the main thread compiles, or waits for a hung game."""

import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from rlcli.cli.views.console import console, errors, is_live
from rlcli.system.process import STOP_SIGNALS
from rlcli.system.signals import give_up_after

# After a second signal: for Python to unwind, and for a game that is not hung to make a step.
UNWIND_SECONDS, PATIENCE_SECONDS = 2, 10
ANSWER = (
    "Stopping, and saving. Ctrl-C again leaves at once, and loses the steps since the last save."
)


@contextmanager
def answering_signals() -> Iterator[None]:
    """Python's handlers wait for the main thread, but it writes each signal's number at once."""
    ours, pythons = socket.socketpair()
    pythons.setblocking(False)
    usual, over = signal.set_wakeup_fd(pythons.fileno()), threading.Event()
    threading.Thread(target=_answer, args=(ours, over), daemon=True).start()
    try:
        yield
    finally:
        over.set()
        signal.set_wakeup_fd(usual)
        pythons.close()


def _answer(numbers: socket.socket, over: threading.Event) -> None:
    with numbers:
        received = (byte[0] for byte in iter(lambda: numbers.recv(1), b""))
        for count, number in enumerate(x for x in received if x in STOP_SIGNALS):
            if not count:
                (console if is_live else errors).print(ANSWER, style="yellow")
            elif number == getattr(signal, "SIGHUP", None):
                continue  # one closed terminal sends several, and nobody is there to be impatient
            elif number != signal.SIGINT:
                arguments = PATIENCE_SECONDS, 128 + number, _last_words
                threading.Thread(target=give_up_after, args=arguments, daemon=True).start()
            elif not over.wait(UNWIND_SECONDS):
                _last_words()
                os._exit(128 + number)


def _last_words() -> None:
    console.show_cursor()
    errors.print("Left without saving. `rlcli resume` goes on from the last save.")
