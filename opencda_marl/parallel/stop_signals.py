"""Defers SIGINT, SIGTERM and SIGHUP until the program reaches a point where it can checkpoint."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from typing_extensions import Self

# Selected by name, because Windows has no SIGHUP.
STOP_SIGNALS = [
    member for member in signal.Signals if member.name in ("SIGINT", "SIGTERM", "SIGHUP")
]


class StoppedBySignal(BaseException):
    """A stop signal was received. Like KeyboardInterrupt, it bypasses `except Exception`."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal.Signals(signal_number).name)
        self.exit_code = 128 + signal_number


class StopSignalHandler:
    """A context manager that records stop signals, for `raise_if_signalled` to poll.

    Outside the main thread it installs no handlers.
    """

    def __init__(self) -> None:
        self._signal_number: int | None = None
        self._previous_handlers: dict[signal.Signals, Any] = {}

    def raise_if_signalled(self) -> None:
        if self._signal_number is not None:
            raise StoppedBySignal(self._signal_number)

    def _record_signal(self, signal_number: int, _: FrameType | None) -> None:
        self._signal_number = signal_number

    def __enter__(self) -> Self:
        if _is_main_thread():
            self._previous_handlers = {
                stop_signal: signal.signal(stop_signal, self._record_signal)
                for stop_signal in STOP_SIGNALS
                if not _is_ignored_sighup(stop_signal)
            }
        return self

    def __exit__(self, *_: object) -> None:
        for stop_signal, handler in self._previous_handlers.items():
            signal.signal(stop_signal, handler)


@contextmanager
def override_sigint_handler(handler: Any) -> Iterator[None]:
    """Install `handler` for SIGINT during the block. Outside the main thread, do nothing."""
    if not _is_main_thread():
        yield
        return
    previous_handler = signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _is_ignored_sighup(stop_signal: signal.Signals) -> bool:
    """Return whether `stop_signal` is a SIGHUP that this process ignores, as under `nohup`."""
    return stop_signal.name == "SIGHUP" and signal.getsignal(stop_signal) == signal.SIG_IGN
