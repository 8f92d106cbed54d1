"""The comparison tables, from synthetic summaries."""

from pathlib import Path

from opencda_marl.analysis.comparison import compare_methods
from opencda_marl.analysis.results import EvaluationResult
from opencda_marl.analysis.tables import iter_comparison_tables
from opencda_marl.sweeps.planning import plan_cells
from tests.support import FLAGSHIP


def make_result(method, task, seed, delay_s, timeout_rate=0.0, vehicle_count=250):
    overall = {
        "vehicles": vehicle_count,
        "success_rate": 1 - timeout_rate,
        "collision_rate": 0.0,
        "timeout_rate": timeout_rate,
        "mean_delay_s": delay_s,
    }
    summary = {"task": task, "seed": seed, "episodes": 2, "overall": overall}
    return EvaluationResult(method, summary, directory=Path(), run_directory=None)


def test_methods_are_paired_by_seed_only_within_one_task():
    profiles = [FLAGSHIP, "baselines/intersection/fixed_signal"]
    cells = plan_cells(profiles, [0, 1], {"scenario.demand_vph": [900, 1800]}, {}, Path("sweep"))
    measures = [{"delay_s": delay_s} for delay_s in (1.0, 11.0, 3.0, 5.0, 2.0, 12.2)]
    measures.append({"delay_s": 9.0, "timeout_rate": 0.1})
    measures.append({"delay_s": 9.0, "vehicle_count": 7})  # Other traffic, so it has no pair.
    results = [
        make_result(cell.method, cell.task, cell.profile.seed, **cell_measures)
        for cell, cell_measures in zip(cells, measures, strict=True)
    ]
    tables = list(iter_comparison_tables(compare_methods(results)))
    low_means, low_seeds, low_differences, high_means, _, high_differences = tables

    assert "at 900 veh/h" in low_means.title
    assert "at 1,800 veh/h" in high_means.title
    # There is no collision among 500 vehicles, and the delay is 6 +- 12.706 x 5, clipped at 0.
    assert low_means.rows[0][1:] == [
        "2",
        "100.00 [98.54, 100.00]",
        "0.00 [0.00, 1.46]",
        "0.00 [0.00, 1.46]",
        "6.00 [0.00, 69.53]",
    ]
    assert [row[-1] for row in low_seeds.rows] == ["1.00", "11.00", "2.00", "12.20"]
    assert low_differences.rows[0][-1] == "1.10 [-0.17, 2.37]"
    assert high_means.rows[1][-1].startswith("≥ 9.00")
    _, seed_count, *_, delay_difference = high_differences.rows[0]
    assert (seed_count, delay_difference) == ("1", "≥ 6.00")


def test_tables_show_outlier_seed_and_mark_truncated_delay():
    timeout_rates_by_method = {"a": [0.2] + [0] * 9, "b": [0] * 10}
    results = [
        make_result(method, "task", seed, delay_s=1.0, timeout_rate=timeout_rate)
        for method, timeout_rates in timeout_rates_by_method.items()
        for seed, timeout_rate in enumerate(timeout_rates)
    ]
    means, ranges, differences = iter_comparison_tables(compare_methods(results))
    assert means.rows[0][2].startswith("98.00")
    assert ranges.rows[0][1] == "80.00 to 100.00"
    assert differences.rows[0][-1].startswith("≤ 0.00")


def test_every_comparison_table_has_timeouts_beside_collisions():
    seed_counts = {"few": 2, "many": 10}  # These select the two kinds of table by seed.
    results = [
        make_result(method, "task", seed, 1.0)
        for method, seed_count in seed_counts.items()
        for seed in range(seed_count)
    ]
    tables = list(iter_comparison_tables(compare_methods(results)))
    assert len(tables) == 4
    for table in tables:
        assert table.header[table.header.index("Collision, %") + 1] == "Timeout, %"


def test_intervention_rate_is_compared_only_in_a_scope_with_a_filter():
    fields_by_method = {
        "unfiltered": {"intervention_rate": 0.0},
        "filtered": {"intervention_rate": 0.25, "commanded_decisions": 9000},
        "stored_without_the_field": {},
    }
    results = []
    for method, fields in fields_by_method.items():
        for seed in range(2):
            results.append(make_result(method, "task", seed, 1.0))
            results[-1].summary["overall"] |= fields
    means, _, differences = iter_comparison_tables(compare_methods(results))
    assert means.header[-1] == differences.header[-1] == "Intervention, %"
    unfiltered, filtered, stored = (row[-1] for row in means.rows)
    assert (unfiltered, filtered[:6], stored) == ("0.0", "25.0 [", "-")
    assert [row[-1].split()[0] for row in differences.rows] == ["25.0", "-"]
    assert "intervention_rate" not in {item.measure for item in compare_methods(results[:2])}
