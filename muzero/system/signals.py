"""Lets a run finish its step and save before a signal ends it. A second signal does not wait."""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType

STOP_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
STOPS = [number for number in signal.Signals if number.name in STOP_NAMES]
# `timeout` and schedulers signal a process and then its group, so one request can arrive twice.
ECHO_SECONDS = 0.2
SECONDS_AFTER_ECHO, SECONDS_TO_UNWIND = 20, 2
SAVING = threading.Lock()  # While it is held, what may be an echo does not end the process.


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yields a list that gains each signal received."""
    received: list[int] = []
    if threading.current_thread() is not threading.main_thread():  # It alone may handle signals.
        yield received
        return

    def note(number: int, frame: FrameType | None) -> None:
        if received and number == signal.SIGINT:
            raise KeyboardInterrupt
        received.append(number)

    numbers = [
        number
        for number in STOPS
        if (number.name, signal.getsignal(number)) != ("SIGHUP", signal.SIG_IGN)  # nohup
    ]
    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        with _watched():
            yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextmanager
def _watched() -> Iterator[None]:
    """Python's handlers wait for compiled code to return. A thread hears of signals at once."""
    ear, mouth = socket.socketpair()
    mouth.setblocking(False)
    before, left = signal.set_wakeup_fd(mouth.fileno()), threading.Event()
    threading.Thread(target=_listen, args=(ear, left), daemon=True).start()
    try:
        yield
    finally:
        left.set()
        signal.set_wakeup_fd(before)
        mouth.close()


def _listen(ear: socket.socket, left: threading.Event) -> None:
    first: tuple[int, float] | None = None
    with ear:
        while heard := ear.recv(1):
            number, now = heard[0], time.monotonic()
            if number not in STOPS:
                continue
            if first is None:
                first = number, now
                continue
            is_echo = now - first[1] < ECHO_SECONDS
            # Nobody insists by closing a terminal, and a notebook's kernel must outlive Ctrl-C.
            if (
                signal.Signals(number).name == "SIGHUP"
                or (number == signal.SIGINT and hasattr(sys, "ps1"))
                or (is_echo and number != first[0])
            ):
                continue
            threading.Thread(target=_end, args=(number, is_echo, left), daemon=True).start()


def _end(number: int, is_echo: bool, left: threading.Event) -> None:
    """Ends the process and its children, unless the run has ended by itself in time."""
    import psutil

    is_waiting = is_echo and number != signal.SIGINT
    if left.wait(SECONDS_AFTER_ECHO if is_waiting else SECONDS_TO_UNWIND):
        return
    if is_waiting:
        with SAVING:
            if left.wait(SECONDS_TO_UNWIND):
                return
    with suppress(OSError):
        os.write(2, b"\nEnded by a second signal. The last checkpoint is intact.\n")
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.kill()
    os._exit(128 + number)
