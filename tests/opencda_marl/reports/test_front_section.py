import json

from opencda_marl.analysis.results import EvaluationResult
from opencda_marl.reports.sections.front import build_front_section


def test_indicator_table_has_the_worst_rate_of_each_outcome(tmp_path):
    common = {"mean_delay_s": 1.0, "near_miss_rate": 0.5, "objective_returns": {"a": 1, "b": 2}}
    points = [
        {"weights": [0.1, 0.9], "success_rate": 0.8, "collision_rate": 0.0, "timeout_rate": 0.2},
        {"weights": [0.9, 0.1], "success_rate": 0.95, "collision_rate": 0.05, "timeout_rate": 0.0},
    ]
    front = {"seed": 0, "hypervolume": 1, "reference_point": [0, 0], "expected_utility": 1}
    front["format_version"] = 1
    front["points"] = [common | point for point in points]
    (tmp_path / "front.json").write_text(json.dumps(front))
    result = EvaluationResult("policy", {"checkpoint": "best"}, tmp_path, None)
    (table,) = build_front_section({"policy": [result]}).tables
    assert list(zip(table.header, table.rows[0], strict=True))[-3:] == [
        ("Minimum success, %", "80.00"),
        ("Maximum collision, %", "5.00"),
        ("Maximum timeout, %", "20.00"),
    ]
