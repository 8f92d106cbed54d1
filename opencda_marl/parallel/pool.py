"""A pool of worker processes. Each holds one object, and runs its methods on request."""

import logging
import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import wait
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from typing_extensions import Self

from opencda_marl.parallel.stop_signals import override_sigint_handler
from opencda_marl.parallel.worker import Closeable, serve_calls
from sim_bridge.errors import RunError

WorkerT = TypeVar("WorkerT", bound=Closeable)
ResultT = TypeVar("ResultT")
Params = ParamSpec("Params")

_POLL_INTERVAL_S = 0.1
_SAFE_PATH_VARIABLE = "PYTHONSAFEPATH"
_EXIT_TIMEOUT_S = 6.0
_RELEASE_TIMEOUT_S = 200.0  # A worker may have to restore a CARLA server before it exits.

log = logging.getLogger(__name__)


@contextmanager
def _exclude_working_directory() -> Iterator[None]:
    """Start child interpreters without the working directory on `sys.path` (Python 3.11 or newer).

    Otherwise a file there could shadow a standard library module that the child imports before it
    receives this process's `sys.path`.
    """
    previous_value = os.environ.get(_SAFE_PATH_VARIABLE)
    os.environ[_SAFE_PATH_VARIABLE] = "1"
    try:
        yield
    finally:
        if previous_value is None:
            del os.environ[_SAFE_PATH_VARIABLE]
        else:
            os.environ[_SAFE_PATH_VARIABLE] = previous_value


@dataclass(frozen=True)
class PendingCall(Generic[ResultT]):
    """A submitted call whose result, of type `ResultT`, has not been received yet."""

    worker: int


class WorkerPool(Generic[WorkerT]):
    """Worker w holds the object `factories[w]()`, and runs one call at a time.

    A call names an unbound method, so mypy checks its arguments and its result:

        pending = pool.submit_call(0, Collector.collect_rollout, weights, 1000, 1.0)
        result = pool.wait_for_result(pending)

    Factories, methods and arguments are pickled. `check_stop` is called during every wait, and may
    raise to abort it.
    """

    def __init__(
        self, factories: Sequence[Callable[[], WorkerT]], check_stop: Callable[[], None]
    ) -> None:
        self.size = len(factories)
        self._check_stop = check_stop
        context = multiprocessing.get_context("spawn")
        shutdown_reader, self._shutdown_writer = context.Pipe(duplex=False)
        self._pipes, self._processes = [], []
        for factory in factories:
            parent_pipe, child_pipe = context.Pipe()
            args = (child_pipe, shutdown_reader, factory)
            process = context.Process(target=serve_calls, args=args, daemon=True)
            # The child inherits SIG_IGN, so Ctrl-C cannot interrupt its start-up.
            with override_sigint_handler(signal.SIG_IGN), _exclude_working_directory():
                process.start()
            child_pipe.close()
            self._pipes.append(parent_pipe)
            self._processes.append(process)
        shutdown_reader.close()
        self._is_starting = True

    def wait_until_ready(self) -> None:
        """Wait until every worker has created its object, and raise the first start-up error."""
        if self._is_starting:
            self._is_starting = False
            for worker in range(self.size):
                self.wait_for_result(PendingCall[None](worker))

    def submit_call(
        self,
        worker: int,
        method: Callable[Concatenate[WorkerT, Params], ResultT],
        /,
        *args: Params.args,
        **kwargs: Params.kwargs,
    ) -> PendingCall[ResultT]:
        """Send a call to the worker with index `worker`, without waiting for its result."""
        self.wait_until_ready()
        try:
            self._pipes[worker].send((method, args, kwargs))
        except OSError:
            raise self._build_exit_error(worker) from None
        return PendingCall(worker)

    def run_call(
        self,
        worker: int,
        method: Callable[Concatenate[WorkerT, Params], ResultT],
        /,
        *args: Params.args,
        **kwargs: Params.kwargs,
    ) -> ResultT:
        return self.wait_for_result(self.submit_call(worker, method, *args, **kwargs))

    def wait_for_result(self, call: PendingCall[ResultT]) -> ResultT:
        _, result = next(self.iter_completed_results([call]))
        return result

    def iter_completed_results(
        self, calls: Iterable[PendingCall[ResultT]]
    ) -> Iterator[tuple[int, ResultT]]:
        """Yield the worker index and the result of each call, in order of completion."""
        workers: dict[Any, int] = {self._pipes[call.worker]: call.worker for call in calls}
        while workers:
            self._check_stop()
            # Only one result per iteration, so that `check_stop` runs between any two.
            for pipe in wait(workers, _POLL_INTERVAL_S)[:1]:
                worker = workers.pop(pipe)
                try:
                    result = self._pipes[worker].recv()
                except (EOFError, OSError):
                    raise self._build_exit_error(worker) from None
                if isinstance(result, Exception):
                    raise result
                yield worker, result

    def _build_exit_error(self, worker: int) -> RunError:
        # A signal to the whole process group can end a worker that is still starting.
        self._check_stop()
        process = self._processes[worker]
        process.join(_EXIT_TIMEOUT_S)
        exit_code = process.exitcode or 0
        if exit_code < 0:
            cause = f"was killed by {signal.Signals(-exit_code).name}"
        else:
            cause = f"exited with {exit_code}"
        if cause.endswith("SIGKILL"):
            cause += ", possibly because the system ran out of memory"
        return RunError(f"worker {worker} (process {process.pid}) {cause}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for pipe in (self._shutdown_writer, *self._pipes):
            pipe.close()
        with suppress(KeyboardInterrupt), override_sigint_handler(signal.default_int_handler):
            if not self._join_processes(_EXIT_TIMEOUT_S):
                log.warning("Waiting for the simulator to be released; Ctrl-C aborts the wait")
                self._join_processes(_RELEASE_TIMEOUT_S)
        if not self._join_processes(0):
            log.warning("Killed a worker. If it used a CARLA server, pass --take-over next time")
        for process in self._processes:
            process.kill()
            process.join()

    def _join_processes(self, timeout_s: float) -> bool:
        """Return whether all processes have exited within `timeout_s`."""
        deadline = time.monotonic() + timeout_s
        for process in self._processes:
            process.join(max(deadline - time.monotonic(), 0))
        return not any(process.is_alive() for process in self._processes)
