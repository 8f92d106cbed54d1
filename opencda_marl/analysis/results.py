"""`EvaluationResult`, and the terms by which results are grouped.

A method is a profile under one set of settings. A task is a backend with its roads, demand,
vehicles and timing. A condition is a change of settings at evaluation time. A scope is a task and
a condition; results are compared only within one scope.
"""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from opencda_marl.evaluation.formats import read_json_lines
from opencda_marl.evaluation.measures import SummaryBlock
from opencda_marl.runs.provenance import get_recorded_code_version
from opencda_marl.runs.stored_fields import EpisodeFields

_SHORT_CODE_VERSION_LENGTH = 12


class EvaluationResult(NamedTuple):
    """One evaluation of one seed of a method."""

    method: str
    summary: dict[str, Any]  # The content of `summary.json`.
    directory: Path
    run_directory: Path | None  # None if the evaluation changed settings, or is outside its run.
    condition: str = ""  # The changed settings that the task's name does not show, as `key=value`.
    # The methods to subtract from this one. None selects the first method of the scope.
    references: tuple[str, ...] | None = None

    @property
    def task(self) -> str:
        return self.summary["task"]

    @property
    def seed(self) -> int:
        return self.summary["seed"]

    @property
    def overall(self) -> SummaryBlock:
        """The summary's `overall` block, with the episode count added."""
        return self.summary["overall"] | {"episodes": self.summary["episodes"]}

    @property
    def code_versions(self) -> list[str]:
        """The distinct code versions that trained and then evaluated this policy."""
        training_versions = self.summary.get("training_code_versions", ())
        return list(dict.fromkeys([*training_versions, get_recorded_code_version(self.summary)]))

    def read_episode_blocks(self) -> list[SummaryBlock]:
        """Return the `overall` block of each episode."""
        lines = read_json_lines(self.directory / "episodes.jsonl", EpisodeFields)
        return [line["overall"] | {"episodes": 1} for line in lines]


ResultsByMethod = dict[str, list[EvaluationResult]]  # Each list has one result per seed.


def group_results(results: Iterable[EvaluationResult]) -> dict[tuple[str, str], ResultsByMethod]:
    """Group `results` by (task, condition) and then by method, in order of first appearance."""
    scopes: defaultdict[tuple[str, str], ResultsByMethod] = defaultdict(dict)
    for result in results:
        scopes[result.task, result.condition].setdefault(result.method, []).append(result)
    return dict(scopes)


def format_scope(task: str, condition: str) -> str:
    return f"{task}, {condition}" if condition else task


def truncate_code_version(code_version: str) -> str:
    return code_version[:_SHORT_CODE_VERSION_LENGTH]
