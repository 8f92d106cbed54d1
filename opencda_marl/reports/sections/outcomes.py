"""The "Outcomes" section, which compares the methods' evaluation results."""

from matplotlib.figure import Figure

from opencda_marl.analysis.comparison import compare_methods, select_scope_measures
from opencda_marl.analysis.results import ResultsByMethod, format_scope
from opencda_marl.analysis.tables import iter_comparison_tables
from opencda_marl.evaluation.measures import MEASURES, is_lower_bound
from opencda_marl.reports import charts
from opencda_marl.reports.sections.base import PLOTTED_MEASURES, Section, estimate_methods

_OUTCOME_MEASURES = (*PLOTTED_MEASURES, "collision_rate", "timeout_rate", "intervention_rate")


def build_outcomes_section(methods: ResultsByMethod) -> Section:
    """Return the comparison tables, and a chart for each measure if there are several methods."""
    results = [result for method_results in methods.values() for result in method_results]
    description = (
        "Values are means. Brackets and bars are 95 % confidence intervals over seeds. With one "
        "seed they are over its episodes, and apply to that policy only. A delay marked ≥, ≤ or ≈ "
        "includes delays that a timeout truncated."
    )
    if any(result.summary["traffic_seen_in_training"] for result in results):
        description += " Some of this traffic was seen in training."
    if len(results) == 1:
        description += " To add baselines or seeds, pass their directories to the report command."
    figures = _plot_measures(methods) if len(methods) > 1 else {}
    # The page already shows the scope as a heading, so it is removed from the table titles.
    scope = format_scope(results[0].task, results[0].condition)
    tables = [
        table._replace(title=table.title.removeprefix(scope).lstrip(": "))
        for table in iter_comparison_tables(compare_methods(results))
    ]
    return Section("Outcomes", description, figures, tables)


def _plot_measures(methods: ResultsByMethod) -> dict[str, Figure]:
    estimates = estimate_methods(methods)
    figures = {}
    for measure in select_scope_measures(_OUTCOME_MEASURES, methods):
        rows = {}
        for method, estimate in estimates[measure].items():
            is_bound = is_lower_bound(measure, (result.overall for result in methods[method]))
            rows[f"{method} (at least)" if is_bound else method] = {"": estimate}
        if rows:
            figures[f"outcomes-{measure}"] = charts.plot_estimates(rows, MEASURES[measure].heading)
    return figures
