"""Selects and loads a layout's demand: a recording, a rate, route files or a count sheet."""

import json
from collections import Counter
from pathlib import Path

from sim_bridge.errors import InputError
from sim_bridge.io import xml_files
from sim_bridge.io.files import compute_sha256, get_cached_file
from sim_bridge.roads.layout import Layout
from sim_bridge.settings import ScenarioSettings
from sim_bridge.traffic.counts.reader import load_count_demand
from sim_bridge.traffic.demand import build_rate_demand
from sim_bridge.traffic.recording import load_recorded_demand
from sim_bridge.traffic.routes.windows import build_windowed_demand
from sim_bridge.traffic.routes.xml_elements import VEHICLE_TAGS, parse_additional_file
from sim_bridge.traffic.schedule import Demand


def list_demand_files(layout: Layout, scenario: ScenarioSettings) -> list[Path]:
    """Return the files that define the demand, or an empty list if the demand is a rate.

    The precedence is `scenario.replay`, then `demand_vph` or `routes`, then the `.sumocfg`.
    """
    settings = layout.settings
    input_files = layout.input_files
    if scenario.replay:
        return [Path(scenario.replay)]
    if settings.demand_vph:
        return []
    route_files = list(map(Path, settings.routes or input_files.routes))
    for file in route_files:
        if file in input_files.routes and not file.is_file():
            raise InputError(
                f"{settings.network} refers to the route file {file}, which does not exist; "
                f"correct the path, or set scenario.routes or scenario.demand_vph"
            )
    if any(map(_is_count_sheet, route_files)):
        return route_files
    if route_files or any(map(has_vehicles, input_files.additional)):
        return [*input_files.additional, *route_files]
    return []


def load_demand(layout: Layout, scenario: ScenarioSettings) -> Demand:
    """Return the demand on `layout`. Its `ignored` list includes the inputs that were not read."""
    files = list_demand_files(layout, scenario)
    demand: Demand
    if scenario.replay:
        demand = load_recorded_demand(files[0], layout, scenario)
    elif not files:
        demand = build_rate_demand(layout, scenario)
    elif not any(map(_is_count_sheet, files)):
        demand = build_windowed_demand(files, layout, scenario)
    elif len(files) > 1:
        raise InputError(
            f"scenario.routes lists {len(files)} files, but a count sheet must be the only file"
        )
    else:
        demand = load_count_demand(files[0], layout, scenario)
    demand.ignored += _list_unused_inputs(layout, scenario, files)
    return demand


def has_vehicles(file: Path) -> bool:
    """Return whether the SUMO additional `file` has a `vehicle`, `trip` or `flow` element."""
    return any(tag in VEHICLE_TAGS for tag in _count_elements(file)["nested"])


def _list_unused_inputs(
    layout: Layout, scenario: ScenarioSettings, demand_files: list[Path]
) -> list[str]:
    """Return a message for each file or option of the `.sumocfg` that the demand does not use."""
    input_files = layout.input_files
    used_files = {file.resolve() for file in demand_files}
    if scenario.replay:
        overriding_key = "replay"
    elif demand_files:
        overriding_key = "routes"
    else:
        overriding_key = "demand_vph"
    messages = [
        f"{file}, since {overriding_key} is set"
        for file in input_files.routes
        if file.resolve() not in used_files
    ]
    for file in input_files.additional:
        if file.resolve() not in used_files:
            messages += [
                f"{count:,} <{tag}> element(s) of {file}"
                for tag, count in _count_elements(file)["top_level"].items()
                if tag != "tlLogic"  # The network importer reads signal programmes.
            ]
    uses_route_files = overriding_key == "routes" and not _is_count_sheet(demand_files[0])
    if input_files.scale != 1 and not uses_route_files:
        messages.append("The option scale, which applies only to route files")
    return messages


def _count_elements(file: Path) -> dict[str, dict[str, int]]:
    """Count an additional file's elements by tag: `top_level` ones, and `nested` at any depth."""

    def write_counts(output_file: Path) -> None:
        root = parse_additional_file(file)
        counts = {
            "top_level": Counter(element.tag for element in root),
            "nested": Counter(element.tag for element in root.iter()),
        }
        output_file.write_text(json.dumps(counts), encoding="utf-8")

    cache_key = f"element counts {compute_sha256(xml_files.read_bytes(file))}"
    cache_file = get_cached_file(cache_key, ".json", write_counts)
    counts: dict[str, dict[str, int]] = json.loads(cache_file.read_bytes())
    return counts


def _is_count_sheet(file: Path) -> bool:
    return file.suffix.lower() in (".csv", ".tsv", ".txt")
