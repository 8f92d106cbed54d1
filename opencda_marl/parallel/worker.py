"""The main function of a worker process, which always closes its object before it exits."""

import _thread
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from multiprocessing.connection import Connection, wait
from typing import Protocol

from opencda_marl.parallel.gc_tuning import raise_gc_threshold
from opencda_marl.parallel.resource_errors import describe_resource_error
from opencda_marl.parallel.stop_signals import STOP_SIGNALS
from sim_bridge.errors import InputError, RunError

_INTERRUPT_INTERVAL_S = 0.2


class Closeable(Protocol):
    def close(self) -> None: ...


class _Cancelled(BaseException):
    """The main process no longer needs the result of the running call."""


class _Cancellation:
    """Cancels the running call when the main process closes `shutdown_pipe` or dies."""

    def __init__(self, shutdown_pipe: Connection) -> None:
        self._is_requested = False
        self._is_allowed = False
        # A stop signal alone cancels nothing, because the main process must checkpoint first.
        for stop_signal in STOP_SIGNALS:
            signal.signal(stop_signal, self._raise_if_requested)
        sys.unraisablehook = self._report_unraisable
        threading.Thread(target=self._wait_for_shutdown, args=(shutdown_pipe,), daemon=True).start()

    def _report_unraisable(self, unraisable: "sys.UnraisableHookArgs") -> None:
        if not self._is_requested:
            sys.__unraisablehook__(unraisable)

    def _wait_for_shutdown(self, shutdown_pipe: Connection) -> None:
        wait([shutdown_pipe])
        self._is_requested = True
        while True:  # Repeated, because an exception raised in a callback from C is discarded.
            _thread.interrupt_main()
            time.sleep(_INTERRUPT_INTERVAL_S)

    def _raise_if_requested(self, *_: object) -> None:
        is_handling_exception = sys.exc_info()[1] is not None
        if self._is_requested and self._is_allowed and not is_handling_exception:
            raise _Cancelled

    @contextmanager
    def enable_cancellation(self) -> Iterator[None]:
        self._is_allowed = True
        try:
            self._raise_if_requested()
            yield
        finally:
            self._is_allowed = False


def serve_calls(
    pipe: Connection, shutdown_pipe: Connection, factory: Callable[[], Closeable]
) -> None:
    """Create the worker's object, then run each method that arrives on `pipe` and send its result.

    An exception is sent in place of a result, and ends the process.
    """
    cancellation = _Cancellation(shutdown_pipe)
    if sys.platform != "win32":
        os.nice(5)  # The learner is on the critical path, so it gets priority over the workers.
    with suppress(EOFError, ConnectionError, _Cancelled), raise_gc_threshold():
        try:
            with cancellation.enable_cancellation():
                instance = factory()
            with closing(instance):
                pipe.send(None)
                while True:
                    method, args, kwargs = pipe.recv()
                    with cancellation.enable_cancellation():
                        result = method(instance, *args, **kwargs)
                    pipe.send(result)
        except (InputError, RunError) as error:
            pipe.send(error)
        except Exception as error:
            message = describe_resource_error(error)
            pipe.send(RunError(message or f"a worker failed:\n{traceback.format_exc()}"))
    sys.stdout.flush()
    os._exit(0)  # Finalising torch and numba takes a second, and no state needs saving.
