"""Measures every baseline at each demand, prints a table, and draws delay against demand.

    python benchmarks/baselines.py [--profiles NAME...] [--demands VPH...] [--vehicles N]

Repeat the command to resume an interrupted study. Commands with different --profiles may run at
the same time, and a later command reuses their rows. A row equals the result of `run.py` with that
profile, seed, `scenario.demand_vph` and `evaluation.vehicles`.
"""

import argparse
import sys
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

import numpy as np
from baseline_figure import save_figure
from cases import (
    OUTCOME_COLUMNS,
    ROOT,
    Case,
    ResultRow,
    ResultStore,
    format_delay,
    format_outcome_cells,
    format_table_header,
    format_table_row,
    read_rows,
)

from opencda_marl.config.catalogue import list_shipped_files
from opencda_marl.config.loader import load_profile, parse_assignments
from opencda_marl.evaluation.files import build_evaluation_summary
from opencda_marl.evaluation.scoring import split_into_batches
from opencda_marl.rollout.assembly import open_simulation
from opencda_marl.rollout.episode_summary import EpisodeSummariser
from sim_bridge.errors import InputError
from sim_bridge.simulation.bridge import Bridge
from sim_bridge.simulation.records import EpisodeRecord
from sim_bridge.traffic.schedule import Stream

PROFILE_PREFIX = "baselines/intersection/"
DEMANDS_VPH = [900, 1800, 3600, 5400, 7200, 10_800]
SEED = 3  # No setting was tuned on the evaluation traffic of this seed.
VEHICLE_COUNT = 5000
DOCS_FIGURE_FILE = ROOT / "docs" / "baseline_delay.svg"
COLUMNS = ("Baseline", "Demand, veh/h", "Vehicles", *OUTCOME_COLUMNS, "Delay, s")


def list_baseline_names() -> list[str]:
    names = list_shipped_files("profile")
    return [name.removeprefix(PROFILE_PREFIX) for name in names if name.startswith(PROFILE_PREFIX)]


def build_case(name: str, demand_vph: int, vehicle_count: int, seed: int = SEED) -> Case:
    setting = f"scenario.demand_vph={demand_vph}; evaluation.vehicles={vehicle_count}"
    return Case(PROFILE_PREFIX + name, seed, setting)


def evaluate_baseline(case: Case) -> ResultRow:
    """Run the evaluation episodes of `case` in this process, which saves starting a worker.

    The batches are those of `run.py`, because SUMO's drivers share a random stream in a batch.
    """
    profile = load_profile(case.profile, parse_assignments(case.assignments) | {"seed": case.seed})
    if profile.has_learning_agents:
        raise InputError(f"{case.profile} has learning vehicles, so it needs training")
    task, traffic, backend = open_simulation(profile)
    records: dict[int, EpisodeRecord] = {}
    with closing(backend):
        episode_count = traffic.resolve_episode_count(
            Stream.EVALUATION, profile.evaluation.episodes, profile.evaluation.vehicles
        )
        for numbers in split_into_batches(profile, episode_count):
            episodes = [traffic.generate_episode(Stream.EVALUATION, number) for number in numbers]
            bridge = Bridge(task, backend, episodes)
            while bridge.episodes:
                for record in bridge.step(np.zeros(0)).finished_episodes.values():
                    records[record.number] = record
    sorted_records = [records[number] for number in range(episode_count)]
    summary = build_evaluation_summary(sorted_records, EpisodeSummariser(profile))
    return {"demand_vph": profile.scenario.demand_vph} | summary["overall"]


def print_rows(rows: Iterable[ResultRow]) -> dict[str, list[ResultRow]]:
    """Print each row as soon as it is measured, and return the rows by baseline name."""
    print(format_table_header(COLUMNS))
    rows_by_name: dict[str, list[ResultRow]] = {}
    for row in rows:
        name = row["profile"].removeprefix(PROFILE_PREFIX)
        cells = [f"`{name}`", f"{row['demand_vph']:,.0f}", f"{row['vehicles']:,}"]
        print(format_table_row([*cells, *format_outcome_cells(row), format_delay(row)]), flush=True)
        rows_by_name.setdefault(name, []).append(row)
    return rows_by_name


def parse_arguments() -> argparse.Namespace:
    names = list_baseline_names()
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--profiles",
        nargs="+",
        choices=names,
        default=names,
        metavar="NAME",
        help=f"of {', '.join(names)}",
    )
    parser.add_argument(
        "--demands",
        nargs="+",
        type=int,
        default=DEMANDS_VPH,
        metavar="VPH",
        help="default: %(default)s",
    )
    parser.add_argument(
        "--vehicles",
        type=int,
        default=VEHICLE_COUNT,
        metavar="N",
        help="the minimum at each demand; default: %(default)s",
    )
    parser.add_argument("--seed", type=int, default=SEED, metavar="N", help="default: %(default)s")
    parser.add_argument(
        "--rows",
        type=Path,
        metavar="FILE",
        help="measure nothing, and use all rows of this results file",
    )
    parser.add_argument(
        "--figure",
        type=Path,
        metavar="FILE",
        help="default: docs/baseline_delay.svg, or beside the results if another option selects "
        "the measurements",
    )
    arguments = parser.parse_args()
    is_default_study = all(
        getattr(arguments, key) == parser.get_default(key)
        for key in ("profiles", "demands", "vehicles", "seed")
    )
    if is_default_study and not arguments.figure:
        arguments.figure = DOCS_FIGURE_FILE
    return arguments


def main() -> None:
    arguments = parse_arguments()
    if arguments.rows:
        results_file = arguments.rows
        rows_by_name = print_rows(read_rows(results_file))
    else:
        results = ResultStore("baselines.jsonl")
        results_file = results.file
        rows_by_name = print_rows(
            results.get_or_measure(
                build_case(name, demand_vph, arguments.vehicles, arguments.seed),
                lambda case: {"commit": results.commit} | evaluate_baseline(case),
            )
            for name in dict.fromkeys(arguments.profiles)
            for demand_vph in sorted(set(arguments.demands))
        )
    figure_file = arguments.figure or results_file.with_name(DOCS_FIGURE_FILE.name)
    save_figure(rows_by_name, figure_file)
    print(f"\nResults: {results_file}\nFigure: {figure_file}")


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(f"error: {error}")
