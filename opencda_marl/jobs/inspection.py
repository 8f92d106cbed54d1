"""The `inspect` command: prints and draws a scenario as it was loaded."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from opencda_marl.display import Display
from sim_bridge.arrays import Floats
from sim_bridge.io.files import replace_atomically
from sim_bridge.roads import zones as z
from sim_bridge.roads.layout import Layout
from sim_bridge.roads.roadmap import RoadMap
from sim_bridge.traffic.scenario import Scenario

_ARM_COLOURS = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7"),
    *("#56b4e9", "#8c6d31", "#6a3d9a", "#333333"),
)
_ZONE_COLOUR = "#f2b8b0"
_ZONE_POINT_COUNT = 20
_ARROW_LENGTH_M = 8
_DETAIL_MARGIN_M = 14.0


def inspect_scenario(scenario: Scenario, image_file: Path, display: Display) -> None:
    """Print each layout's arms, demand and ignored input, and draw the roads into `image_file`."""
    for layout_index in range(len(scenario.demands)):
        for line in _describe_layout(scenario, layout_index):
            display.print_message(line)
    draw_roads(scenario.roads, image_file)
    display.print_message(f"Image: {image_file}")


def draw_roads(roads: RoadMap, image_file: Path) -> None:
    """Save a figure with one row for each layout: an overview, and a detail of the junction."""
    figure = Figure(figsize=(13, 6.5 * len(roads.layouts)), layout="constrained")
    rows = figure.subplots(len(roads.layouts), 2, squeeze=False)
    for layout_index, (overview_axes, detail_axes) in enumerate(rows):
        zone_lines = _compute_zone_lines(roads, layout_index)
        _draw_overview(overview_axes, roads.layouts[layout_index], zone_lines)
        _draw_junction_detail(detail_axes, roads.layouts[layout_index], zone_lines)
    with replace_atomically(image_file) as temporary_file:
        figure.savefig(temporary_file, dpi=130)


def _list_path_indices(roads: RoadMap, layout_index: int) -> list[int]:
    """Return the path indices of one layout, for all of its vehicle types."""
    blocks = (block for block in roads.blocks.values() if block.layout_index == layout_index)
    return [index for block in blocks for index in block.paths]


def _describe_layout(scenario: Scenario, layout_index: int) -> Iterator[str]:
    roads = scenario.roads
    layout = roads.layouts[layout_index]
    demand = scenario.demands[layout_index]
    path_indices = _list_path_indices(roads, layout_index)
    yield f"{layout.name}: junction {', '.join(layout.junction.nodes)}"
    for arm_index, arm in enumerate(layout.arms):
        entry_edges = " ".join(arm.entry_edges) or "none"
        exit_edges = " ".join(arm.exit_edges) or "none"
        yield f"  {arm.name}: entry edges {entry_edges}, exit edges {exit_edges}"
        if arm_paths := [index for index in path_indices if roads.paths[index].entry == arm_index]:
            yield (
                f"    {layout.count_entry_lanes(arm_index)} lane(s), "
                f"{roads.paths[arm_paths[0]].junction_m:.0f} m, "
                f"entry speed up to {roads.entry_speed_mps[arm_paths].max():.1f} m/s, "
                f"to {_format_exits(layout, arm_index)}"
            )
    free_flow_s, timeouts_s = roads.free_flow_s[path_indices], roads.timeout_s[path_indices]
    yield (
        f"  {len(layout.paths)} paths; free-flow time {free_flow_s.min():.0f} to "
        f"{free_flow_s.max():.0f} s, timeout {timeouts_s.min():.0f} to {timeouts_s.max():.0f} s"
    )
    yield f"  Demand: {demand.format_description()}"
    for vehicle_type in demand.vehicle_types:
        yield (
            f"  Vehicle: {vehicle_type.length_m:g} x {vehicle_type.width_m:g} m, "
            f"+{vehicle_type.accel_mps2:g} / -{vehicle_type.decel_mps2:g} m/s2"
        )
    if layout.signal_plan:
        yield from (f"  Signal stage: {line}" for line in layout.signal_plan.format_stages())
    for note in [*layout.ignored, *demand.ignored] or ["nothing"]:
        yield f"  Ignored: {note}"


def _format_exits(layout: Layout, entry_arm: int) -> str:
    """List the arms that can be reached from `entry_arm`, as in `east (left), west (right)`."""
    turn_by_exit = {
        layout.arms[path.exit].name: "U-turn" if path.exit == entry_arm else path.turn.name.lower()
        for path in layout.paths
        if path.entry == entry_arm
    }
    return ", ".join(f"{arm_name} ({turn})" for arm_name, turn in turn_by_exit.items())


def _get_arm_colour(arm_index: int) -> str:
    return _ARM_COLOURS[arm_index % len(_ARM_COLOURS)]


def _draw_paths(axes: Axes, layout: Layout, zone_lines: list[Floats], line_width: float) -> None:
    axes.add_collection(LineCollection(zone_lines, colors=_ZONE_COLOUR, linewidths=7 * line_width))
    for path in layout.paths:
        axes.plot(*path.knots[:, 1:].T, color=_get_arm_colour(path.entry), linewidth=line_width)
    axes.set(aspect="equal", adjustable="datalim", xlabel="x, m", ylabel="y, m")
    axes.ticklabel_format(useOffset=False, style="plain")


def _draw_overview(axes: Axes, layout: Layout, zone_lines: list[Floats]) -> None:
    """Draw the complete paths, with each arm's name at its outer end."""
    _draw_paths(axes, layout, zone_lines, line_width=0.8)
    for arm_index, arm in enumerate(layout.arms):
        start_points = [path.knots[0, 1:] for path in layout.paths if path.entry == arm_index]
        end_points = [path.knots[-1, 1:] for path in layout.paths if path.exit == arm_index]
        x, y = np.mean(start_points or end_points, axis=0)
        axes.text(
            x,
            y,
            arm.name,
            color=_get_arm_colour(arm_index),
            ha="center",
            va="center",
            weight="bold",
            bbox={"facecolor": "white", "edgecolor": "none", "alpha": 0.85},
        )
    axes.set_title(f"{layout.name}: paths, coloured by their entry arm", parse_math=False)


def _draw_junction_detail(axes: Axes, layout: Layout, zone_lines: list[Floats]) -> None:
    """Draw the area of the conflict zones, with an arrow where each path enters the junction."""
    _draw_paths(axes, layout, zone_lines, line_width=1.3)
    visible_points = [point for line in zone_lines for point in line]
    for path in layout.paths:
        arrow_m = np.array([max(path.junction_m - _ARROW_LENGTH_M, 0), path.junction_m])
        tail, head = path.interpolate_points(arrow_m)
        arrow_style = {"arrowstyle": "-|>", "color": _get_arm_colour(path.entry)}
        axes.annotate("", head, tail, arrowprops=arrow_style)
        visible_points.append(head)
    lower_corner = np.min(visible_points, axis=0) - _DETAIL_MARGIN_M
    upper_corner = np.max(visible_points, axis=0) + _DETAIL_MARGIN_M
    x, y = (lower_corner + upper_corner) / 2
    half_side_m = (upper_corner - lower_corner).max() / 2
    axes.set(
        adjustable="box",
        xlim=(x - half_side_m, x + half_side_m),
        ylim=(y - half_side_m, y + half_side_m),
    )
    axes.set_title("Shaded: where a front bumper is in a conflict zone")


def _compute_zone_lines(roads: RoadMap, layout_index: int) -> list[Floats]:
    """Return a (points, 2) polyline for each distinct zone of each path, to the nearest metre."""
    conflicts = roads.conflicts
    lines = []
    for path_index in _list_path_indices(roads, layout_index):
        row_ranges = np.unique(conflicts.zone_span[path_index], axis=0)
        zones = np.concatenate([conflicts.zones[start:end] for start, end in row_ranges])
        for start_m, end_m in np.unique(zones[:, [z.START, z.END]].round(), axis=0):
            distances_m = np.linspace(start_m, end_m, _ZONE_POINT_COUNT)
            lines.append(roads.paths[path_index].interpolate_points(distances_m))
    return lines
