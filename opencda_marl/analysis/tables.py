"""Arranges the estimates of a comparison into tables, with a row for each method."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from opencda_marl.analysis.comparison import MeasureEstimate, list_code_versions
from opencda_marl.analysis.results import format_scope, truncate_code_version
from opencda_marl.evaluation.formats import TextTable
from opencda_marl.evaluation.measures import MEASURES

EstimateGrid = dict[str, dict[str, MeasureEstimate]]  # Indexed by method and then by measure.

# A method with more seeds shows its minimum and maximum instead of a row for each seed.
_MAX_LISTED_SEEDS = 9


def iter_comparison_tables(estimates: Sequence[MeasureEstimate]) -> Iterator[TextTable]:
    """Yield the tables of each task and condition: means, seeds, code versions, differences."""
    grids: defaultdict[tuple[str, str], EstimateGrid] = defaultdict(dict)
    for estimate in estimates:
        grid = grids[format_scope(estimate.task, estimate.condition), estimate.reference]
        grid.setdefault(estimate.method, {})[estimate.measure] = estimate
    has_several_versions = len(list_code_versions(estimates)) > 1
    for (scope, reference), grid in grids.items():
        if reference:
            yield _build_mean_table(f"{scope}: minus {reference}", grid)
            continue
        yield _build_mean_table(scope, grid)
        yield from _iter_seed_tables(scope, grid)
        if has_several_versions:
            yield _build_code_version_table(scope, grid)


def _build_mean_table(title: str, grid: EstimateGrid) -> TextTable:
    all_estimates = (estimate for row in grid.values() for estimate in row.values())
    if len(list_code_versions(all_estimates)) > 1:
        title += ": from different code versions"
    measures = _list_measures(grid)
    rows = []
    for method, estimates in grid.items():
        seed_count = len(_list_seeds(estimates.values()))
        cells = [_format_estimate(estimates.get(measure)) for measure in measures]
        rows.append([method, str(seed_count), *cells])
    return TextTable(title, ["Method", "Seeds", *_list_headings(measures)], rows)


def _iter_seed_tables(scope: str, grid: EstimateGrid) -> Iterator[TextTable]:
    """Yield the range of each method with many seeds, and the individual seeds of the others."""
    measures = _list_measures(grid)
    range_rows = []
    seed_rows = []
    for method, estimates in grid.items():
        seeds = _list_seeds(estimates.values())
        values = {
            measure: estimates[measure].values_by_seed if measure in estimates else {}
            for measure in measures
        }
        if len(seeds) > _MAX_LISTED_SEEDS:
            cells = [_format_range(measure, list(values[measure].values())) for measure in measures]
            range_rows.append([method, *cells])
            continue
        for seed in seeds:
            cells = [_format_value(measure, values[measure].get(seed)) for measure in measures]
            seed_rows.append([method, str(seed), *cells])
    headings = _list_headings(measures)
    if range_rows:
        yield TextTable(f"{scope}: lowest and highest seed", ["Method", *headings], range_rows)
    listed_method_count = len(grid) - len(range_rows)
    if len(seed_rows) > listed_method_count:  # With one seed each, it would repeat the means.
        yield TextTable(f"{scope}: each seed", ["Method", "Seed", *headings], seed_rows)


def _build_code_version_table(scope: str, grid: EstimateGrid) -> TextTable:
    rows = []
    for method, estimates in grid.items():
        seeds_by_label = defaultdict(list)
        first_estimate = next(iter(estimates.values()))  # All measures have the same versions.
        for seed, versions in first_estimate.code_versions_by_seed.items():
            seeds_by_label[", then ".join(map(truncate_code_version, versions))].append(seed)
        for label, seeds in seeds_by_label.items():
            rows.append([method, ", ".join(map(str, seeds)), label])
    return TextTable(f"{scope}: code versions", ["Method", "Seeds", "Code version"], rows)


def _list_measures(grid: EstimateGrid) -> list[str]:
    return [measure for measure in MEASURES if any(measure in row for row in grid.values())]


def _list_headings(measures: Iterable[str]) -> list[str]:
    return [MEASURES[measure].heading for measure in measures]


def _list_seeds(estimates: Iterable[MeasureEstimate]) -> list[int]:
    return sorted({seed for estimate in estimates for seed in estimate.values_by_seed})


def _format_value(measure: str, value: float | None) -> str:
    if value is None:
        return "-"
    _, scale, decimals = MEASURES[measure]
    return f"{round(value * scale, decimals) + 0.0:.{decimals}f}"  # Adding 0.0 turns -0.0 into 0.0.


def _format_range(measure: str, values: Sequence[float]) -> str:
    if not values:
        return "-"
    return f"{_format_value(measure, min(values))} to {_format_value(measure, max(values))}"


def _format_estimate(estimate: MeasureEstimate | None) -> str:
    """Return `mean [low, high]`, after the bound symbol if there is one."""
    if estimate is None:
        return "-"
    mean, low, high = (_format_value(estimate.measure, value) for value in estimate.estimate)
    text = f"{estimate.bound} {mean}".strip()
    return text if estimate.estimate.low is None else f"{text} [{low}, {high}]"
