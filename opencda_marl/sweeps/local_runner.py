"""Runs cells in child processes on this machine."""

import threading
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from queue import SimpleQueue

from opencda_marl.parallel.stop_signals import StopSignalHandler
from opencda_marl.sweeps.cell import Cell
from opencda_marl.sweeps.child import try_lock_cell
from opencda_marl.sweeps.job import CellJob, run_cell
from opencda_marl.sweeps.stored_cells import CellStatus

# A runner yields each cell with its status as it completes. A cell that another process has locked
# is yielded as `busy` at each attempt, and is then retried.
CellStatuses = Generator[tuple[Cell, CellStatus], None, None]

POLL_INTERVAL_S = 0.2


def run_locally(
    cells: Sequence[Cell], job_count: int, carla_servers: Sequence[str], timeout_s: float | None
) -> CellStatuses:
    """Run `job_count` cells at a time, or one on each of `carla_servers` if there are any."""
    stop_event = threading.Event()
    idle_servers = SimpleQueue[str]()
    for server in carla_servers:
        idle_servers.put(server)

    def try_run_cell(cell: Cell) -> CellStatus:
        directory = cell.run_directory.path
        # The child acquires the lock, and so holds it until its checkpoint is written even if this
        # process is killed. This check only avoids starting a process that would exit as busy.
        lock = try_lock_cell(directory)
        if lock is None:
            stop_event.wait(POLL_INTERVAL_S)
            return CellStatus("busy")
        lock.release()
        if not cell.list_missing_evaluations():
            return CellStatus("done")
        job = CellJob(cell.profile.to_dict(), cell.evaluations)
        if not cell.profile.uses_carla:
            return run_cell(job, directory, timeout_s, stop_event)
        server = idle_servers.get()
        job.profile_data["carla"]["servers"] = [server]
        try:
            return run_cell(job, directory, timeout_s, stop_event)
        finally:
            idle_servers.put(server)

    thread_count = len(carla_servers) or job_count
    with StopSignalHandler() as signal_handler, ThreadPoolExecutor(thread_count) as executor:
        cells_by_future = {executor.submit(try_run_cell, cell): cell for cell in cells}
        try:
            while cells_by_future:
                completed, _ = wait(cells_by_future, POLL_INTERVAL_S, FIRST_COMPLETED)
                signal_handler.raise_if_signalled()
                for future in completed:
                    cell = cells_by_future.pop(future)
                    status = future.result()
                    if status.name == "busy":
                        cells_by_future[executor.submit(try_run_cell, cell)] = cell
                    yield cell, status
        finally:
            stop_event.set()
            executor.shutdown(cancel_futures=True)
