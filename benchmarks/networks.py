"""Compares training on public networks with transfer from the mixed profile, as a table.

    python benchmarks/networks.py DIRECTORY

DIRECTORY holds the files named in NETWORKS. docs/results.md gives their sources.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from cases import (
    FLAGSHIP,
    OUTCOME_COLUMNS,
    Case,
    ResultStore,
    format_delay,
    format_outcome_cells,
    format_table_header,
    format_table_row,
    measure_case,
)

MIXED = "pcma/intersection/pcmasac_mixed"
RESERVATION = "baselines/intersection/reservation"
NETWORKS = (
    "opencda-marl-intersection/intersection.net.xml",
    "sumorl-2way/single-intersection.net.xml",
    "smarts-t-junction/map.net.xml",
    "smarts-xodr-4lane/map.xodr",
    "smarts-roundabout/map.net.xml",
)

COLUMNS = ("Network", "Driver", *OUTCOME_COLUMNS, "Delay, s", "Wall, s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, metavar="DIRECTORY", help="of the network files")
    measure = partial(measure_case, cwd=parser.parse_args().directory)
    results = ResultStore("networks.jsonl")
    print(format_table_header(COLUMNS, label_count=2))
    with tempfile.TemporaryDirectory() as mixed_run:

        def evaluate_mixed_run(case: Case) -> dict[str, Any]:
            if not Path(mixed_run, "run.json").exists():
                measure_case(Case(MIXED), output_directory=mixed_run)
            return measure(case, trained_run=mixed_run)

        for network in NETWORKS:
            setting = f"scenario.network={network}"
            full_throttle = f"{setting}; agents.population={{full_throttle: 1}}"
            for driver, case, measure_row in (
                ("Full throttle", Case(RESERVATION, 0, full_throttle), measure),
                ("Trained there", Case(FLAGSHIP, 0, setting), measure),
                ("Mixed, unseen", Case(MIXED, 0, setting), evaluate_mixed_run),
                ("Reservation", Case(RESERVATION, 0, setting), measure),
            ):
                row = results.get_or_measure(case, measure_row)
                cells = [f"`{network.partition('/')[0]}`", driver, *format_outcome_cells(row)]
                cells += [format_delay(row), f"{row['wall_s']:.0f}"]
                print(format_table_row(cells), flush=True)


if __name__ == "__main__":
    main()
