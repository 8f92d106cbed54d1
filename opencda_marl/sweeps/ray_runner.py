"""Runs cells on a Ray cluster."""

import os
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from filelock import BaseFileLock

from opencda_marl.config.schema import Profile
from opencda_marl.parallel.stop_signals import StopSignalHandler
from opencda_marl.sweeps.cell import Cell
from opencda_marl.sweeps.child import try_lock_cell
from opencda_marl.sweeps.local_runner import POLL_INTERVAL_S, CellStatuses
from opencda_marl.sweeps.payloads import create_payload, run_payload, store_result
from opencda_marl.sweeps.stored_cells import CellStatus
from sim_bridge.errors import InputError, RunError

Resources = Mapping[str, float]  # Amounts by Ray's resource name, such as "CPU".

_MAX_RETRIES = 3
# How long a cell waits for a replacement after the last node that could run it is lost.
_NODE_TIMEOUT_S = 300.0


@dataclass
class _Submission:
    cell: Cell
    lock: BaseFileLock
    last_feasible_time_s: float  # The last `time.monotonic()` at which a live node fitted the cell.


@contextmanager
def connect_to_ray(address: str) -> Iterator[Any]:
    """Yield the module `ray`, connected to the cluster at `address`."""
    if address == "local":  # For this address, Ray would start a new cluster.
        raise InputError(
            "--ray needs the address of a running cluster, not 'local'; omit --ray to run locally"
        )
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        import ray
    except ImportError:
        raise InputError(
            "--ray needs the ray extra; in a checkout, run: pip install -e '.[ray]'"
        ) from None
    try:
        ray.init(address=address, log_to_driver=False, logging_level="ERROR")
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise RunError(f"cannot connect to the Ray cluster at {address}: {error}") from None
    try:
        yield ray
    finally:
        ray.shutdown()


def check_cluster_resources(ray: Any, cells: Sequence[Cell]) -> None:
    """Raise InputError if no live node can run a cell, because Ray would queue it indefinitely."""
    nodes = _list_node_resources(ray)
    for cell in cells:
        if shortage := _describe_resource_shortage(cell, nodes):
            raise InputError(f"--ray: {cell.label}: {shortage}")


def run_on_ray(ray: Any, cells: Sequence[Cell], timeout_s: float | None) -> CellStatuses:
    """Run `cells` as Ray tasks. If a node is lost, Ray retries its tasks from their payloads.

    This process holds the lock of each submitted cell until the cell's result is stored.
    """
    remote_function = ray.remote(max_retries=_MAX_RETRIES)(run_payload)
    queue = deque(cells)
    submissions: dict[Any, _Submission] = {}  # By Ray's object reference.

    def submit_next_cell() -> CellStatuses:
        cell = queue.popleft()
        lock = try_lock_cell(cell.run_directory.path)
        if lock is None:
            queue.append(cell)
            yield cell, CellStatus("busy")
        elif not cell.list_missing_evaluations():
            lock.release()
            yield cell, CellStatus("done")
        else:
            required = _get_required_resources(cell.profile)
            task = remote_function.options(num_cpus=required["CPU"], num_gpus=required["GPU"])
            object_ref = task.remote(create_payload(cell, timeout_s))
            submissions[object_ref] = _Submission(cell, lock, time.monotonic())

    try:
        with StopSignalHandler() as signal_handler:
            while queue or submissions:
                signal_handler.raise_if_signalled()
                nodes = _list_node_resources(ray)
                # Payloads can be large, so only one more is submitted than the cluster has CPUs.
                max_submissions = int(sum(node.get("CPU", 0) for node in nodes)) + 1
                for _ in range(min(max_submissions - len(submissions), len(queue))):
                    yield from submit_next_cell()
                if not submissions:
                    time.sleep(POLL_INTERVAL_S)
                    continue
                ready_refs, _ = ray.wait(list(submissions), timeout=POLL_INTERVAL_S)
                for object_ref, submission in list(submissions.items()):
                    status: CellStatus | None
                    if object_ref in ready_refs:
                        status = _receive_result(ray, object_ref, submission.cell)
                    else:
                        status = _cancel_if_infeasible(ray, object_ref, submission, nodes)
                    if status:
                        del submissions[object_ref]
                        submission.lock.release()
                        yield submission.cell, status
    finally:
        for submission in submissions.values():
            submission.lock.release()


def _receive_result(ray: Any, object_ref: Any, cell: Cell) -> CellStatus:
    try:
        result = ray.get(object_ref)
    except ray.exceptions.RayError as error:
        return CellStatus("failed", f"Ray: {str(error).strip().splitlines()[-1]}")
    store_result(result, cell.run_directory.path)
    return result.status


def _cancel_if_infeasible(
    ray: Any, object_ref: Any, submission: _Submission, nodes: Sequence[Resources]
) -> CellStatus | None:
    """Cancel the task and return its status if no node has fitted it for `_NODE_TIMEOUT_S`."""
    shortage = _describe_resource_shortage(submission.cell, nodes)
    if shortage is None:
        submission.last_feasible_time_s = time.monotonic()
    elif time.monotonic() - submission.last_feasible_time_s > _NODE_TIMEOUT_S:
        ray.cancel(object_ref)
        return CellStatus("failed", shortage)
    return None


def _get_required_resources(profile: Profile) -> dict[str, int]:
    uses_gpu = (
        profile.training.device == "cuda"
        and profile.has_learning_agents
        and not profile.MARL.learner_entry.tabular
    )
    return {"CPU": profile.training.workers or 1, "GPU": int(uses_gpu)}


def _list_node_resources(ray: Any) -> list[Resources]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _describe_resource_shortage(cell: Cell, nodes: Sequence[Resources]) -> str | None:
    """Return an error message if none of `nodes` has the resources for `cell`, or else None."""
    required = _get_required_resources(cell.profile)
    for node in nodes:
        if all(node.get(name, 0) >= amount for name, amount in required.items()):
            return None
    available = "; ".join(sorted({_format_resources(node) for node in nodes}))
    return (
        f"training.workers={required['CPU']} and training.device={cell.profile.training.device} "
        f"need a node with {_format_resources(required)}, and the live nodes have {available}"
    )


def _format_resources(resources: Resources) -> str:
    return f"{resources.get('CPU', 0):g} CPU(s) and {resources.get('GPU', 0):g} GPU(s)"
