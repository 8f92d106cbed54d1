"""Helpers that train the flagship profile in a subprocess, and read its run directory."""

from tests.support import FLAGSHIP, SHORT_RUN_OVERRIDES, run_script

DECISION_BUDGET = 30_000
RUN_OVERRIDES = SHORT_RUN_OVERRIDES | {
    "training.decisions": DECISION_BUDGET,
    "MARL.pcmasac.decisions_per_update": 40,
}
RESULT_FILES = [
    "metrics/episodes.jsonl",
    "metrics/validation.jsonl",
    "evaluation/summary.json",
    "evaluation/episodes.jsonl",
    "evaluation/vehicles.csv",
]


def train_flagship(run_directory, *arguments, overrides=None, **subprocess_options):
    arguments = ["--profile", FLAGSHIP, "--out", run_directory, *arguments]
    settings = RUN_OVERRIDES | (overrides or {})
    return run_script("run.py", *arguments, settings=settings, **subprocess_options)


def read_results(run_directory):
    """Return the content of the files that a fixed seed must reproduce exactly."""
    return {name: (run_directory / name).read_text() for name in RESULT_FILES}
