"""Schedules rollout collection on the workers, in rounds.

Workers collect round k + 1 while the learner updates on round k, so the policy lags by one round.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from opencda_marl.config.schema import Profile
from opencda_marl.learners.contract import Policy
from opencda_marl.parallel.pool import PendingCall, WorkerPool
from opencda_marl.rollout.collector import CollectionResult, Collector, Weights, export_weights
from sim_bridge.arrays import Floats


class Round(NamedTuple):
    results: list[CollectionResult]  # In worker order, whichever worker finished first.
    snapshot: Floats | None


def collect_rounds(
    pool: WorkerPool[Collector],
    profile: Profile,
    policy: Policy,
    first_episodes: list[int],
    start_decision: int,
    end_decision: int,
    is_snapshot_due: Callable[[], bool],
) -> Iterator[Round]:
    """Start `first_episodes[w]` in world w, and yield rounds. `policy` is read anew for each.

    After `end_decision` decisions of the run, no episode is started. The running ones finish
    unless the budget is used up first.
    """
    budget, workers = profile.budget.amount, range(pool.size)
    # Each worker's estimate of the run's decision count: `start_decision` + `pool.size` * its own
    # count. Quotas depend on it alone, so they do not depend on which worker finishes first.
    estimated_counts = [start_decision] * pool.size

    def submit_collection(worker: int, weights: Weights) -> PendingCall[CollectionResult]:
        count = estimated_counts[worker]
        round_size = min(profile.MARL.learner_settings.rollout_decisions, budget - count)
        demand_share = (
            profile.training.compute_demand_share(count) if count < end_decision else None
        )
        quota = math.ceil(round_size / pool.size)
        return pool.submit_call(worker, Collector.collect_rollout, weights, quota, demand_share)

    weights = export_weights(policy)
    _start_episodes(pool, weights, first_episodes, start_decision)
    pending = [submit_collection(worker, weights) for worker in workers]
    while pending:
        weights, snapshot = export_weights(policy), None
        results: dict[int, CollectionResult] = {}
        running, pending = pending, []
        for worker, result in pool.iter_completed_results(running):
            results[worker] = result
            if result.rollout:
                estimated_counts[worker] += pool.size * result.rollout.decision_count
            if worker == 0 and is_snapshot_due():
                snapshot = pool.run_call(0, Collector.capture_snapshot)
            if not result.is_idle and estimated_counts[worker] < budget:
                pending.append(submit_collection(worker, weights))
        yield Round([results[worker] for worker in sorted(results)], snapshot)


def _start_episodes(
    pool: WorkerPool[Collector], weights: Weights, episode_numbers: list[int], decision_count: int
) -> None:
    calls = [
        pool.submit_call(
            worker,
            Collector.start_training_episodes,
            weights,
            episode_numbers[worker :: pool.size],
            len(episode_numbers),
            decision_count,
        )
        for worker in range(pool.size)
    ]
    for call in calls:
        pool.wait_for_result(call)
