"""Writes a sweep's `results.csv` and comparison tables, from every cell on disk."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from opencda_marl.analysis.comparison import compare_methods
from opencda_marl.analysis.evaluations import is_finished, read_cell_evaluations
from opencda_marl.analysis.naming.pipeline import NamedResult, build_named_results
from opencda_marl.analysis.settings import is_task_key, to_canonical_json
from opencda_marl.analysis.sources import SWEEP_INDEX_FILE, write_sweep_index
from opencda_marl.analysis.tables import iter_comparison_tables
from opencda_marl.config.layers import iter_dotted_items
from opencda_marl.evaluation.formats import (
    format_assignments,
    format_csv,
    format_latex,
    format_markdown,
    format_setting_value,
)
from opencda_marl.runs.directory import RunDirectory
from opencda_marl.sweeps.stored_cells import StoredCell, read_stored_cells, read_unfinished_status
from sim_bridge.io.files import write_text

REPORT_FILE = "report.html"
RESULT_FILES = ("results.csv", "table.csv", "table.md", "table.tex", REPORT_FILE, SWEEP_INDEX_FILE)

CsvRow = dict[str, object]


def write_results(sweep_directory: Path) -> str:
    """Write the result files, delete the stale report, and return the tables as Markdown.

    The caller must hold the sweep's lock.
    """
    cells = read_stored_cells(sweep_directory)
    # Unfinished evaluations are listed first. One that finishes between the two reads then gets
    # two rows, whereas in the opposite order it would get none.
    unfinished_rows = {cell.directory: list(_iter_unfinished_rows(cell)) for cell in cells}
    named_results = build_named_results(
        [evaluation for cell in cells for evaluation in read_cell_evaluations(cell.directory)]
    )
    result_rows = _build_result_rows(cells, named_results, unfinished_rows, sweep_directory)
    results = [named.result for named in named_results]
    estimates = compare_methods(results)
    estimate_rows = [estimate.to_csv_row() for estimate in estimates]
    tables = list(iter_comparison_tables(estimates))
    markdown = "\n".join(map(format_markdown, tables))

    (sweep_directory / REPORT_FILE).unlink(missing_ok=True)
    write_sweep_index(sweep_directory, [cell.directory for cell in cells], results)
    write_text(sweep_directory / "results.csv", format_csv(result_rows))
    write_text(sweep_directory / "table.csv", format_csv(estimate_rows))
    write_text(sweep_directory / "table.tex", "\n".join(map(format_latex, tables)))
    write_text(sweep_directory / "table.md", markdown)
    return markdown


def _build_result_rows(
    cells: Sequence[StoredCell],
    named_results: Sequence[NamedResult],
    unfinished_rows: Mapping[Path, list[CsvRow]],
    sweep_directory: Path,
) -> list[CsvRow]:
    """Return a row for each result and each missing evaluation, ordered by method and seed."""
    results_by_cell: dict[Path | None, list[NamedResult]] = {cell.directory: [] for cell in cells}
    for named in named_results:
        results_by_cell[named.evaluation.run_directory].append(named)
    variants = [*(cell.varied for cell in cells), *(named.variant for named in named_results)]
    variant_columns = list(dict.fromkeys(key for variant in variants for key in variant))

    def build_leading_columns(cell: StoredCell, variant: Mapping[str, Any]) -> CsvRow:
        """Return the columns that every row has. Their order here is their order in the file."""
        profile_data = cell.run_description.profile
        return {
            "profile": profile_data["name"],
            "seed": profile_data["seed"],
            **{key: _to_csv_value(variant.get(key)) for key in variant_columns},
            "backend": profile_data.get("backend", profile_data["task"]),
            **dict.fromkeys(("task", "condition", "method", "status", "cause")),
            "folder": cell.directory.relative_to(sweep_directory).as_posix(),
        }

    rows = []
    for cell in _sort_cells(cells):
        # The evaluation under the cell's own settings comes first.
        for named in sorted(
            results_by_cell[cell.directory], key=lambda named: named.result.run_directory is None
        ):
            result_columns = _build_result_columns(named, cell, sweep_directory)
            rows.append(build_leading_columns(cell, named.variant) | result_columns)
        for status_columns in unfinished_rows[cell.directory]:
            rows.append(build_leading_columns(cell, cell.varied) | status_columns)
    return rows


def _sort_cells(cells: Sequence[StoredCell]) -> list[StoredCell]:
    """Sort by the first appearance of each profile and `--vary` combination, and then by seed."""
    method_ranks: dict[str, int] = {}
    sort_keys = {}
    for cell in cells:
        profile_data = cell.run_description.profile
        method_key = to_canonical_json([profile_data["name"], cell.varied])
        rank = method_ranks.setdefault(method_key, len(method_ranks))
        sort_keys[cell] = (rank, profile_data["seed"])
    return sorted(cells, key=lambda cell: sort_keys[cell])


def _to_csv_value(value: Any) -> object:
    return value if value is None or isinstance(value, int | float) else format_setting_value(value)


def _build_result_columns(named: NamedResult, cell: StoredCell, sweep_directory: Path) -> CsvRow:
    result, evaluation, _ = named
    summary = result.summary
    manifest = RunDirectory(cell.directory).read_manifest()
    changed_settings = {key: evaluation.settings.get(key) for key in evaluation.changed_keys}
    return {
        "seed": result.seed,
        "backend": summary["backend"],
        "task": result.task,
        "condition": result.condition,
        "method": result.method,
        "status": "done",
        "evaluation": result.directory.relative_to(sweep_directory).as_posix(),
        "changed_settings": " ".join(format_assignments(changed_settings)),
        "decisions": manifest["decisions"],
        "training_seconds": manifest["training_seconds"],
        "git_commit": summary.get("git_commit"),
        "code_version": summary.get("code_version"),
        "training_code_versions": " ".join(summary["training_code_versions"]),
        "episodes": summary["episodes"],
        "traffic_seen_in_training": summary["traffic_seen_in_training"],
        **dict(iter_dotted_items(summary["overall"])),
    }


def _iter_unfinished_rows(cell: StoredCell) -> Iterator[CsvRow]:
    """Yield the status columns of each evaluation of `cell` that has not finished."""
    run = RunDirectory(cell.directory)
    missing_evaluations = [
        evaluation
        for name, evaluation in cell.evaluations.items()
        if not is_finished(run.extra_evaluations_directory / name)
    ]
    if not is_finished(run.evaluation_directory):
        missing_evaluations.insert(0, {"task": cell.task, "changes": {}})
    method = " ".join([cell.run_description.profile["name"], *format_assignments(cell.varied)])
    for evaluation in missing_evaluations:
        status = read_unfinished_status(cell.directory)
        changes = evaluation["changes"]
        condition = {key: value for key, value in changes.items() if not is_task_key(key)}
        yield {
            "task": evaluation["task"],
            "condition": " ".join(format_assignments(condition)),
            "method": method,
            "status": status.name,
            "cause": status.cause,
            "changed_settings": " ".join(format_assignments(changes)),
        }
