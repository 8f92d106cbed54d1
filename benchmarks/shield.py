"""Counts the collisions under the shield, in over a million vehicles.

    python benchmarks/shield.py [POLICY...]

Repeat the command to resume an interrupted study. Commands with different policies may run at the
same time. The policies are the shipped flagship, full throttle, uniform random actions, and
`erratic`, which switches at random between full throttle, full braking and uniform actions.
"""

import sys
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from itertools import count

import numpy as np
from cases import (
    FLAGSHIP,
    ROOT,
    Case,
    ResultRow,
    ResultStore,
    format_table_header,
    format_table_row,
    parse_study_names,
)
from stepping import load_pretrained_policy

from opencda_marl.config.loader import load_profile, parse_assignments
from opencda_marl.rollout.assembly import open_simulation
from sim_bridge.arrays import Floats
from sim_bridge.simulation.bridge import Bridge
from sim_bridge.simulation.records import EpisodeRecord
from sim_bridge.traffic.manager import Episode
from sim_bridge.traffic.schedule import Stream
from sim_bridge.types import Observation
from sim_bridge.vehicles import Status

sys.path.append(str(ROOT))
from tests.random_traffic import ErraticPolicy

SEED = 3
# The minimum number of vehicles for a scenario with a weight of 1. Slow policies get fewer.
VEHICLE_COUNTS = {"pretrained": 60_000, "full_throttle": 60_000, "erratic": 15_000, "random": 3000}
# The scenario, its demand in veh/h or None for its own, and its weight. Saturated traffic takes
# several times longer to simulate.
CONDITIONS = [
    *((name, None, 1.0) for name in ("intersection", "rush_hour", "t_junction", "single_lane")),
    *((name, None, 1.0) for name in ("roundabout", "mixed")),
    ("intersection", 7200, 1.0),
    ("intersection", 10_800, 0.2),
    *((name, 10_800, 0.03) for name in ("rush_hour", "t_junction", "single_lane", "roundabout")),
]
COLUMNS = ("Policy", "Scenario", "Demand, veh/h", "Vehicles", "Collided", "Timeout %", "Delay, s")
_MAX_WORLDS = 16


def create_policy(name: str) -> Callable[[Observation], Floats]:
    if name == "pretrained":
        policy = load_pretrained_policy()
        return lambda observation: policy.compute_actions(observation, explore=False)[0]
    if name == "erratic":
        erratic_policy = ErraticPolicy(SEED)
        return lambda observation: erratic_policy(observation, 0.0)
    return lambda _: np.zeros(0)  # The other policies are rule-based drivers.


def count_outcomes(case: Case, policy_name: str, min_vehicle_count: int) -> ResultRow:
    """Run evaluation episodes until `min_vehicle_count` vehicles have entered the road."""
    profile = load_profile(case.profile, parse_assignments(case.assignments) | {"seed": case.seed})
    task, traffic, backend = open_simulation(profile)
    episodes = (traffic.generate_episode(Stream.EVALUATION, number) for number in count())
    totals: Counter[str] = Counter()
    delays_s = []

    def record_and_continue(record: EpisodeRecord) -> Episode | None:
        totals["scheduled"] += len(record.outcome)
        totals["entered"] += int(np.isfinite(record.entered_s).sum())
        totals["collided"] += int((record.outcome == Status.COLLISION).sum())
        totals["timed_out"] += int((record.outcome == Status.TIMEOUT).sum())
        delays_s.append(record.delay_s)
        return next(episodes) if totals["entered"] < min_vehicle_count else None

    compute_actions = create_policy(policy_name)
    world_count = min(_MAX_WORLDS, 1 + min_vehicle_count // 500)
    with closing(backend):
        first_episodes = [next(episodes) for _ in range(world_count)]
        bridge = Bridge(task, backend, first_episodes, get_next_episode=record_and_continue)
        while bridge.episodes:
            bridge.step(compute_actions(bridge.observation))
    return {**totals, "mean_delay_s": float(np.nanmean(np.concatenate(delays_s)))}


def measure_condition(
    results: ResultStore, policy_name: str, scenario: str, demand_vph: int | None, weight: float
) -> ResultRow:
    assignments = ["agents.action_filter=shield", f"scenario.name={scenario}"]
    if demand_vph:
        assignments.append(f"scenario.demand_vph={demand_vph}")
    if policy_name in ("full_throttle", "random"):
        assignments.append(f"agents.population={{{policy_name}: 1}}")
    assignments.append(f"description={policy_name}")
    labels = {"commit": results.commit, "policy": policy_name}
    vehicle_count = round(weight * VEHICLE_COUNTS[policy_name])
    return results.get_or_measure(
        Case(FLAGSHIP, SEED, "; ".join(assignments)),
        lambda case: labels | count_outcomes(case, policy_name, vehicle_count),
    )


def main() -> None:
    results = ResultStore("shield.jsonl")
    print(format_table_header(COLUMNS, label_count=2))
    totals: Counter[str] = Counter()
    for policy_name in parse_study_names(__doc__, VEHICLE_COUNTS):
        for scenario, demand_vph, weight in CONDITIONS:
            row = measure_condition(results, policy_name, scenario, demand_vph, weight)
            totals.update(entered=row["entered"], collided=row["collided"])
            cells = [
                f"`{policy_name}`",
                f"`{scenario}`",
                f"{demand_vph:,}" if demand_vph else "default",
                f"{row['entered']:,}",
                str(row["collided"]),
                f"{100 * row['timed_out'] / row['scheduled']:.2f}",
                f"{'≥ ' if row['timed_out'] else ''}{row['mean_delay_s']:.2f}",
            ]
            print(format_table_row(cells), flush=True)
    print(f"\n{totals['collided']} of the {totals['entered']:,} vehicles that entered collided.")


if __name__ == "__main__":
    main()
