"""Measures speed against bare SUMO and other libraries, and prints the tables of docs/speed.md.

    python benchmarks/speed.py [STUDY...]

Both terms of each ratio are measured in one study. Run nothing else meanwhile.
"""

import json
import statistics
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

import latency
import planning
import stepping
from cases import FLAGSHIP, PCMAPPO, ROOT, Case, ResultStore, measure_case, parse_study_names

from opencda_marl.runs.provenance import get_git_commit

Row = tuple[str, ...]

_RACE_LEARNERS = ("pcmasac", "pcmappo", "sb3_sac", "sb3_ppo")


def _format_ratio(name: str, rate: float, reference_rate: float) -> Row:
    return name, f"{rate:,.0f}", f"{reference_rate:,.0f}", f"{rate / reference_rate:.2f}"


def measure_stepping_rates() -> Iterator[Row]:
    yield "Simulated vehicle-seconds per second", "Rate", "Reference", "Ratio"
    batched, single = stepping.measure_bridge_rates(16), stepping.measure_bridge_rates(1)
    for key, reference in (("bare", "bare libsumo"), ("stock", "libsumo on the stock network")):
        for worlds, rates in (("16 worlds", batched), ("one world", single)):
            name = f"The bridge on {worlds}, against {reference}"
            yield _format_ratio(name, rates["bridge"], rates[key])
    name = "The bridge on 16 worlds, against highway-env"
    yield _format_ratio(name, batched["bridge"], stepping.measure_highway_env_rate())
    name = "One PettingZoo environment, against the bridge on one world"
    yield _format_ratio(name, stepping.measure_environment_rate(), single["bridge"])
    yield _format_ratio("Collection by two workers, against one", *stepping.compare_worker_counts())


def measure_shield_rates() -> Iterator[Row]:
    yield "Simulated vehicle-seconds per second", "With the shield", "Without", "Ratio"
    for use_policy, demand_vph, world_count in (
        (True, 3600, 16),
        (True, 3600, 1),
        (True, 7200, 8),
        (False, 3600, 8),
        (False, 7200, 8),
        (False, 10_800, 8),
    ):
        policy = "The shipped policy" if use_policy else "Full throttle"
        worlds = "one world" if world_count == 1 else f"{world_count} worlds"
        rates = planning.compare_shield_rates(demand_vph, world_count, use_policy)
        yield _format_ratio(f"{policy}, {demand_vph:,} veh/h, {worlds}", *rates)


def measure_scheduler_speeds() -> Iterator[Row]:
    yield "The scheduler's demand, veh/h", "Multiple of real time", "Longest decision, ms"
    for demand_vph in (3600, 7200, 10_800):
        speed_factor, max_step_s = planning.measure_scheduler_speed(demand_vph)
        yield f"{demand_vph:,}", f"{speed_factor:,.0f}", f"{1000 * max_step_s:.0f}"


def measure_training_rates() -> Iterator[Row]:
    """The machine's speed can drift, so libsumo is measured before and after each run."""
    yield "Ratio to bare libsumo", "Seed 0", "Seed 1", "Seed 2", "Median"
    bare_rates = [stepping.measure_bridge_rates(16, include_stock=False)["bare"]]
    for name, profile in (("PCMAPPO", PCMAPPO), ("PCMASAC", FLAGSHIP)):
        ratios = []
        for seed in range(3):
            run = measure_case(Case(profile, seed))
            bare_rates.append(stepping.measure_bridge_rates(16, include_stock=False)["bare"])
            rate = run["vehicle_seconds"] / run["training_seconds"]
            ratios.append(rate / statistics.mean(bare_rates[-2:]))
        ratios.append(statistics.median(ratios))
        yield f"Whole {name} training", *(f"{ratio:.2f}" for ratio in ratios)


def measure_times_to_success() -> Iterator[Row]:
    yield "Seconds to 95 % success", "Seed 0", "Seed 1", "Seed 2", "Median", "Start-up"
    for name in _RACE_LEARNERS:
        command = [sys.executable, str(ROOT / "benchmarks" / "race.py"), name]
        runs: list[dict[str, Any]] = [
            json.loads(subprocess.check_output([*command, str(seed)])) for seed in range(3)
        ]
        times_s = [run["reached_s"] or float("inf") for run in runs]
        times_s += [statistics.median(times_s), statistics.median(run["started_s"] for run in runs)]
        yield f"`{name}`", *(f"{time_s:.1f}" for time_s in times_s)


def measure_command_times() -> Iterator[Row]:
    yield "Command", "Seconds"
    for name, seconds in (latency.time_short_commands() | latency.time_long_commands()).items():
        yield name, f"{seconds:.2f}"


if __name__ == "__main__":
    studies = {
        "rates": measure_stepping_rates,
        "shield": measure_shield_rates,
        "scheduler": measure_scheduler_speeds,
        "training": measure_training_rates,
        "race": measure_times_to_success,
        "commands": measure_command_times,
    }
    for study in parse_study_names(__doc__, studies):
        rows: list[Row] = []
        for row in studies[study]():
            print(
                f"| {' | '.join(row)} |" + ("" if rows else f"\n|---|{'--:|' * (len(row) - 1)}"),
                flush=True,
            )
            rows.append(row)
        ResultStore("speed.jsonl").append_row(
            {"study": study, "commit": get_git_commit(), "rows": rows}
        )
        print()
