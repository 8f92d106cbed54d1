"""Runs the team pairings behind docs/tabular.md, and prints that page's tables.

    python benchmarks/tabular.py [STUDY...]

Repeat the command to resume an interrupted study.
"""

from itertools import product
from statistics import mean
from typing import Any

from cases import Case, ResultStore, parse_study_names

SEED_COUNTS = {"pursuit": 5, "intersection": 5, "central": 3, "marginal": 1}
PAIRINGS = [f"MARL.mixed.team_algos=[{a}, {b}]" for a, b in product(("iql", "cql"), repeat=2)]
RANDOM_PREY = "pursuit.random_teams=[prey]"

STUDIES = {
    "pursuit": [
        *(("tabular/pursuit/mixed", pairing) for pairing in PAIRINGS),
        ("tabular/pursuit/iql", "pursuit.random_teams=[predators, prey]"),
        ("tabular/pursuit/iql", RANDOM_PREY),
        ("tabular/pursuit/cql", RANDOM_PREY),
        ("tabular/pursuit/cql", ""),
    ],
    "intersection": [
        ("tabular/intersection/vanilla", ""),
        *(("tabular/intersection/mixed", pairing) for pairing in PAIRINGS),
    ],
    "central": [("tabular/intersection/cql", "")],
    "marginal": [("tabular/intersection/cql", "MARL.cql.action_rule=marginal")],
}


def extract_metrics(row: dict[str, Any]) -> dict[str, float]:
    if "capture_rate" in row:
        returns = {f"Return, {team}": value for team, value in row["team_returns"].items()}
        return {"Capture %": 100 * row["capture_rate"], "Steps": row["mean_steps"]} | returns
    rates = {f"{kind} %": 100 * row[f"{kind.lower()}_rate"] for kind in ("Collision", "Timeout")}
    return rates | {"Delay, s": row["mean_delay_s"], "Return": row["scalarised_return"]}


def main() -> None:
    results = ResultStore("tabular.jsonl")
    for study in parse_study_names(__doc__, STUDIES):
        for index, (profile, setting) in enumerate(STUDIES[study]):
            cases = [Case(profile, seed, setting) for seed in range(SEED_COUNTS[study])]
            rows = [extract_metrics(results.get_or_measure(case)) for case in cases]
            if not index:
                print(f"\n| {study} | {' | '.join(rows[0])} |\n|---|{'--:|' * len(rows[0])}")
            columns = ([row[name] for row in rows] for name in rows[0])
            cells = [
                f"{mean(values):.1f} ({min(values):.1f} to {max(values):.1f})" for values in columns
            ]
            print(f"| {cases[0].label} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
