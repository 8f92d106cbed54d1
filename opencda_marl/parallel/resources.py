"""Computes the default worker and world counts from the available cores and the budget."""

import math
import os
from pathlib import Path

from opencda_marl.config.schema import Profile, TrainingSettings

# With more workers the learner is the bottleneck, and each worker uses about 0.4 GB of memory.
_MAX_DEFAULT_WORKERS = 8
_MAX_DEFAULT_WORLDS = 32
# A small budget gets fewer worlds, because it would otherwise end before any episode finishes.
_MIN_DECISIONS_PER_WORLD = 50_000


def count_available_cores(cgroup_limit_file: Path = Path("/sys/fs/cgroup/cpu.max")) -> int:
    """Return the core count, limited by the CPU affinity (Slurm) and the cgroup quota (Docker)."""
    if hasattr(os, "sched_getaffinity"):
        core_count = len(os.sched_getaffinity(0))
    else:
        core_count = os.cpu_count() or 1
    if cgroup_limit_file.is_file():
        quota, period = cgroup_limit_file.read_text().split()
        if quota != "max":
            core_count = min(core_count, math.ceil(int(quota) / int(period)))
    return core_count


def get_default_worker_count() -> int:
    return min(count_available_cores(), _MAX_DEFAULT_WORKERS)


def get_fixed_worker_count(profile: Profile) -> int | None:
    """Return the worker count that CARLA, the GUI or a tabular learner requires, or else None.

    Each of those workers runs one world.
    """
    if profile.uses_carla:
        return len(profile.require_carla_servers())
    return 1 if profile.gui or profile.MARL.learner_entry.tabular else None


def resolve_worker_and_world_counts(training: TrainingSettings) -> tuple[int, int]:
    """Return `training.workers` and `training.worlds`, with a default for each that is None."""
    max_worker_count = training.worlds or _MAX_DEFAULT_WORLDS
    worker_count = training.workers or min(get_default_worker_count(), max_worker_count)
    target_world_count = min(training.decisions // _MIN_DECISIONS_PER_WORLD, _MAX_DEFAULT_WORLDS)
    worlds_per_worker = max(target_world_count // worker_count, 1)
    return worker_count, training.worlds or worker_count * worlds_per_worker
