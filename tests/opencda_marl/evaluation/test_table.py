"""The tables and the one-line summary that commands print."""

import re

import pytest
from rich.console import Console

from opencda_marl.evaluation.table import (
    build_before_after_table,
    build_front_table,
    format_headline,
    iter_summary_tables,
)

BLOCK = {
    "vehicles": 12_000,
    "success_rate": 0.6543,
    "collision_rate": 0.1234,
    "timeout_rate": 0.2223,
    "off_road_rate": 0.0,
    "near_miss_rate": 0.5,
    "mean_delay_s": 45.67,
    "p95_delay_s": 60.0,
    "objective_returns": {"efficiency": -123.4, "safety": -49.4},
    "extra_delay_s": None,
    "intervention_rate": 0.0,
}
FILTERED_BLOCK = BLOCK | {"intervention_rate": 0.087, "commanded_decisions": 1000}


def render_table(table):
    console = Console(width=80, color_system=None)
    with console.capture() as capture:
        console.print(table)
    return capture.get()


def render_summary_tables(block):
    blocks = {"first": block, "second": block}
    summary = {"episodes": 2, "backend": "sumo", "overall": block, "checkpoint_decisions": 1}
    summary |= dict.fromkeys(("groups", "on_every_arm", "controllers", "scenarios"), blocks)
    tables = [*iter_summary_tables(summary), build_before_after_table(summary, summary)]
    return {str(table.title): render_table(table) for table in tables}


def test_every_table_shows_timeouts_beside_collisions():
    front = {"hypervolume": 1, "expected_utility": 1, "points": [BLOCK | {"weights": [0.1, 0.9]}]}
    texts = [*render_summary_tables(BLOCK).values(), render_table(build_front_table(front))]
    assert len(texts) == 6
    for text in texts:
        as_rows = re.search(r"Collision( +12\.34%)+ *\n +Timeout +22\.23%", text)
        as_columns = re.search(r"Collision +Timeout.* 12\.34% +22\.23%", text, re.DOTALL)
        assert as_rows or as_columns, text
        assert ">= 45.67" in text
        assert "Intervention" not in text


def test_tables_show_interventions_under_a_filter():
    texts = render_summary_tables(FILTERED_BLOCK)
    for title in ("Competition summary: 2 episode(s) on sumo", "By controller", "By scenario"):
        assert re.search(r"Intervention.* 8\.7%", texts[title], re.DOTALL)


@pytest.mark.parametrize(
    ("block", "suffix"), [(BLOCK, ""), (FILTERED_BLOCK, ", intervention 8.7%")]
)
def test_headline_lists_all_outcomes(block, suffix):
    expected = "success 65.43%, collision 12.34%, timeout 22.23%, delay 45.67 s"
    assert format_headline(block) == expected + suffix
