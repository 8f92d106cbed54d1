"""Formats evaluation summaries as tables for the terminal."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from opencda_marl.evaluation.measures import SummaryBlock, uses_action_filter

BlockFormatter = Callable[[SummaryBlock], str]


def format_headline(block: SummaryBlock) -> str:
    """Return the main measures of `block` on one line."""
    if "capture_rate" in block:
        return f"capture {block['capture_rate']:.1%}, {block['mean_steps']:.2f} steps"
    parts = [
        f"{label.lower()} {formatter(block)}"
        for label, formatter in _build_outcome_formatters().items()
    ]
    parts.append(f"delay {_format_optional(block['mean_delay_s'], '.2f')} s")
    if uses_action_filter(block):
        parts.append(f"intervention {_format_intervention_rate(block)}")
    return ", ".join(parts)


def iter_summary_tables(summary: dict[str, Any]) -> Iterator[Table]:
    """Yield the main table, and then the tables by swap, controller and scenario that apply."""
    title = f"Competition summary: {summary['episodes']} episode(s) on {summary['backend']}"
    yield _build_block_table(title, {"overall": summary["overall"]} | summary.get("groups", {}))
    if "on_every_arm" in summary:
        yield _build_swap_table(summary["on_every_arm"])
    if len(summary.get("controllers", ())) > 1:
        yield _build_block_table("By controller", summary["controllers"])
    if "scenarios" in summary:
        yield _build_scenario_table(summary["scenarios"])


def build_before_after_table(before: dict[str, Any], after: dict[str, Any]) -> Table:
    """Return a table that compares the summaries from before and after training."""
    title = f"Before and after training (best at {after['checkpoint_decisions']:,} decisions)"
    return _build_block_table(title, {"before": before["overall"], "after": after["overall"]})


def build_front_table(front: dict[str, Any]) -> Table:
    """Return a table with one row for each point of the preference front."""
    caption = (
        f"Hypervolume {front['hypervolume']:,.0f}, expected utility {front['expected_utility']:.1f}"
    )
    points = front["points"]
    column_formatters: dict[str, BlockFormatter] = {
        **_build_outcome_formatters(),
        "Near miss": partial(_format_field, "near_miss_rate", ".1%"),
        "Delay (s)": partial(_format_delay, "mean_delay_s"),
        **_build_return_formatters(points[0], "objective_returns"),
    }
    blocks = {" ".join(f"{weight:.2f}" for weight in point["weights"]): point for point in points}
    table = _build_row_table("Preference front", "Weights", blocks, column_formatters)
    table.caption = caption
    return table


def build_row_formatters(blocks: dict[str, SummaryBlock]) -> dict[str, BlockFormatter]:
    """Return a formatter by row label, for a table with one column for each of `blocks`."""
    first_block = next(iter(blocks.values()))
    if "capture_rate" in first_block:
        return {
            "Capture rate": partial(_format_field, "capture_rate", ".1%"),
            "Mean steps": partial(_format_field, "mean_steps", ".2f"),
            **_build_return_formatters(first_block, "team_returns"),
        }
    formatters: dict[str, BlockFormatter] = {
        "Vehicles": partial(_format_field, "vehicles", ","),
        "Success": partial(_format_field, "success_rate", ".2%"),
        "Collision": partial(_format_field, "collision_rate", ".2%"),
    }
    if any(block["off_road_rate"] for block in blocks.values()):
        formatters["  off the road"] = partial(_format_field, "off_road_rate", ".2%")
    if "collision_rate_low" in first_block:
        formatters["  95 % interval"] = _format_collision_interval
    formatters |= {
        "Timeout": partial(_format_field, "timeout_rate", ".2%"),
        "Near miss": partial(_format_field, "near_miss_rate", ".1%"),
        **_build_intervention_formatters(blocks),
        "Mean delay (s)": partial(_format_delay, "mean_delay_s"),
        "95th percentile delay (s)": partial(_format_delay, "p95_delay_s"),
        "Mean completion rank": partial(_format_field, "mean_completion_rank", ".1f"),
        "Mean places gained": partial(_format_field, "mean_places_gained", "+.2f"),
        **_build_return_formatters(first_block, "objective_returns"),
    }
    if "throughput_vph" in first_block:
        formatters["Throughput (veh/h)"] = partial(_format_field, "throughput_vph", ",.0f")
    return formatters


def format_extra_delay(block: SummaryBlock) -> str:
    """Return a group's mean delay minus the first group's, with its interval if it has one."""
    estimate = block["extra_delay_s"]
    if not estimate:
        return "-"
    text = f"{estimate['centre']:+.2f}"
    if estimate["low"] is not None:
        text += f" [{estimate['low']:+.2f}, {estimate['high']:+.2f}]"
    return text


def _format_optional(value: float | None, format_spec: str) -> str:
    return "-" if value is None else format(value, format_spec)


def _build_block_table(
    title: str,
    blocks: dict[str, SummaryBlock],
    row_formatters: dict[str, BlockFormatter] | None = None,
) -> Table:
    """Return a table with one column for each block, and by default one row for each measure."""
    table = Table("", title=Text(title), box=box.SIMPLE_HEAD)
    for name in blocks:
        table.add_column(Text(name.replace("_", "\n")), justify="right", overflow="fold")
    for label, formatter in (row_formatters or build_row_formatters(blocks)).items():
        table.add_row(Text(label), *(formatter(block) for block in blocks.values()))
    return table


def _build_swap_table(group_blocks: dict[str, SummaryBlock]) -> Table:
    """Return a table of groups that had the same trips, and differ only in their preference."""
    all_formatters = build_row_formatters(group_blocks)
    labels = ("Success", "Collision", "Timeout", "Near miss", "Mean delay (s)")
    row_formatters = {label: all_formatters[label] for label in labels}
    row_formatters["  minus the first group"] = format_extra_delay
    title = "Each preference on every arm (including swaps)"
    return _build_block_table(title, group_blocks, row_formatters)


def _build_scenario_table(scenario_blocks: dict[str, SummaryBlock]) -> Table:
    column_formatters: dict[str, BlockFormatter] = {
        "Vehicles": partial(_format_field, "vehicles", ","),
        **_build_outcome_formatters(),
        "Delay (s)": partial(_format_delay, "mean_delay_s"),
        **_build_intervention_formatters(scenario_blocks),
    }
    return _build_row_table("By scenario", "Scenario", scenario_blocks, column_formatters)


def _build_row_table(
    title: str,
    label_heading: str,
    blocks: dict[str, SummaryBlock],
    column_formatters: dict[str, BlockFormatter],
) -> Table:
    """Return a table with one row for each block. A heading has one word on each line."""
    table = Table(title=title, box=box.SIMPLE_HEAD, padding=(0, 0, 0, 1))
    table.add_column(label_heading, overflow="fold")
    for heading in column_formatters:
        table.add_column(Text(heading.replace(" ", "\n")), justify="right", overflow="fold")
    for label, block in blocks.items():
        table.add_row(Text(label), *(formatter(block) for formatter in column_formatters.values()))
    return table


def _build_outcome_formatters() -> dict[str, BlockFormatter]:
    """Timeouts accompany collisions, because a policy that never moves has no collision."""
    return {
        label: partial(_format_field, f"{label.lower()}_rate", ".2%")
        for label in ("Success", "Collision", "Timeout")
    }


def _build_intervention_formatters(blocks: dict[str, SummaryBlock]) -> dict[str, BlockFormatter]:
    has_filter = any(map(uses_action_filter, blocks.values()))
    return {"Intervention": _format_intervention_rate} if has_filter else {}


def _format_intervention_rate(block: SummaryBlock) -> str:
    return _format_field("intervention_rate", ".1%", block)


def _build_return_formatters(block: SummaryBlock, key: str) -> dict[str, BlockFormatter]:
    """Return a formatter for each entry of the mapping `block[key]`."""
    return {f"Return: {name}": partial(_format_return, key, name) for name in block[key]}


def _format_return(key: str, name: str, block: SummaryBlock) -> str:
    return _format_optional(block[key][name], ".1f")


def _format_field(key: str, format_spec: str, block: SummaryBlock) -> str:
    return _format_optional(block.get(key), format_spec)


def _format_delay(key: str, block: SummaryBlock) -> str:
    """Mark the value as a lower bound if it includes delays that a timeout truncated."""
    prefix = ">= " if block["timeout_rate"] else ""
    return prefix + _format_optional(block[key], ".2f")


def _format_collision_interval(block: SummaryBlock) -> str:
    low, high = block.get("collision_rate_low"), block.get("collision_rate_high")
    return "-" if low is None or high is None else f"{low:.2%} to {high:.2%}"
