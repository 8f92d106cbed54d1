"""Starts collectors in worker processes, without importing torch in this process.

The caller can therefore import torch while the workers do the same.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from opencda_marl.config.schema import Profile
from opencda_marl.parallel.pool import WorkerPool

if TYPE_CHECKING:
    from opencda_marl.rollout.collector import Collector


def start_collector_pool(
    profile: Profile, worker_count: int, check_stop: Callable[[], None]
) -> WorkerPool["Collector"]:
    factories = [
        partial(_create_collector, profile.to_dict(), worker) for worker in range(worker_count)
    ]
    return WorkerPool(factories, check_stop)


def _create_collector(profile_data: dict[str, Any], worker: int) -> "Collector":
    from opencda_marl.rollout.collector import Collector

    return Collector(profile_data, worker)
