"""Runs the profiles behind docs/results.md one after another, and prints their tables.

    python benchmarks/quality.py [STUDY...]

Repeat the command to resume an interrupted study. It measures wall time, so run nothing else.
"""

import re
import shutil
from pathlib import Path
from typing import Any

from cases import (
    FLAGSHIP,
    OUTCOME_COLUMNS,
    ROOT,
    Case,
    ResultStore,
    format_delay,
    format_outcome_cells,
    format_table_header,
    format_table_row,
    measure_case,
    parse_study_names,
)

DENSE = "pcma/intersection/pcmasac_dense"
LARGE_EVALUATION = "evaluation.vehicles=20000; evaluation.swap_preferences=false"

# No setting was tuned on the evaluation traffic of these seeds.
SEEDS = (3, 4, 5, 6, 7)

# These are evaluated on 20,000 vehicles, with each seed.
LARGE_STUDIES = {
    "flagship": Case(FLAGSHIP),
    "one_worker": Case(FLAGSHIP, setting="training.workers=1"),
    "shielded": Case(FLAGSHIP, setting="agents.action_filter=shield"),
    "coordinated": Case("pcma/intersection/coordinated"),
    "reservation": Case("baselines/intersection/reservation", setting="scenario.demand_vph=7200"),
    "decentralised": Case("marl/intersection/mappo_decentralised"),
    "ippo": Case("marl/intersection/ippo"),
    "planner": Case("pcma/intersection/pcma_planner"),
    "dense": Case(DENSE),
}
STUDIES = {
    **{name: [case._replace(seed=seed) for seed in SEEDS] for name, case in LARGE_STUDIES.items()},
    "paths": [
        Case(f"momarl/intersection/{action}_pcmappo", seed, "scenario.demand_vph=5400")
        for action in ("learn_path", "keep_current_path", "random_legal_path")
        for seed in range(3)
    ],
}

COLUMNS = ("Profile", "Seed", *OUTCOME_COLUMNS, "Near miss %", "Delay, s", "Return", "Wall, s")


def train_and_evaluate(case: Case) -> dict[str, Any]:
    """Train with the defaults, and evaluate on 20,000 vehicles. The run directory is kept."""
    name = "-".join([Path(case.profile).name, *re.findall(r"=(\w+)", case.setting)])
    run_directory = ROOT / "runs" / f"benchmark-{name}-seed{case.seed}"
    shutil.rmtree(run_directory, ignore_errors=True)
    run = measure_case(case, output_directory=str(run_directory))
    evaluation = measure_case(
        case._replace(setting=LARGE_EVALUATION), trained_run=str(run_directory)
    )
    return evaluation | {key: run[key] for key in ("wall_s", "peak_gb")}


def format_result_row(case: Case, row: dict[str, Any]) -> str:
    cells = [
        case.label,
        str(case.seed),
        *format_outcome_cells(row),
        f"{100 * row['near_miss_rate']:.1f}",
        format_delay(row),
        f"{row['scalarised_return']:.1f}",
        f"{row['wall_s']:.0f}",
    ]
    return format_table_row(cells)


def main() -> None:
    results = ResultStore("quality.jsonl")
    for study in parse_study_names(__doc__, STUDIES):
        print(f"\n{study}\n")
        print(format_table_header(COLUMNS))
        measure = train_and_evaluate if study in LARGE_STUDIES else None
        for case in STUDIES[study]:
            print(format_result_row(case, results.get_or_measure(case, measure)), flush=True)


if __name__ == "__main__":
    main()
