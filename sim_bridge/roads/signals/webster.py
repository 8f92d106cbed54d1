"""Runs tlsCycleAdaptation.py, SUMO's implementation of Webster's method, and caches its output."""

import sys
import tempfile
import xml.etree.ElementTree as ET
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path

import sumo

from sim_bridge.errors import RunError
from sim_bridge.io.files import get_cached_file
from sim_bridge.roads.netconvert import run_sumo_command
from sim_bridge.roads.signals.plan import SignalGroup, Stage
from sim_bridge.roads.signals.programme import (
    add_phase,
    create_programme,
    format_state,
    write_signalised_network,
)

# The tool scales the flows up unless the last departure is this long after the begin time.
_LAST_DEPARTURE_S = 3599


def compute_webster_greens_s(
    network: ET.Element,
    groups: list[SignalGroup],
    stages: list[Stage],
    route_flows_vph: Mapping[tuple[str, ...], float],
    options: Mapping[str, float],
) -> list[float]:
    """Return each stage's effective green time, for flows by route (a sequence of edge ids).

    `options` are the tool's. `--all-red` must be the whole lost time of a cycle: the tool gets
    only the green phases, because it cannot represent an intergreen that differs between stages.
    """
    programme = create_programme("static")
    for stage in stages:
        add_phase(programme, format_state(groups, stage), duration_s=1)
    network_file = write_signalised_network(network, groups, programme).resolve()
    vehicle_counts = {route: max(round(flow), 1) for route, flow in route_flows_vph.items() if flow}
    all_options = {"--begin": 0, "--yellow-time": 0, "--lost-time": 0, **options}
    arguments = [f"{option}={value}" for option, value in all_options.items()]

    def write_output(target: Path) -> None:
        tool = Path(sumo.SUMO_HOME, "tools", "tlsCycleAdaptation.py")
        with tempfile.TemporaryDirectory() as directory:
            route_file = Path(directory, "flows.rou.xml")
            _write_routes(route_file, vehicle_counts)
            files = ["-n", str(network_file), "-r", route_file.name, "-o", str(target.resolve())]
            result = run_sumo_command([sys.executable, str(tool), *files, *arguments], directory)
        if result.returncode != 0 or ET.parse(target).find("tlLogic") is None:
            output = (result.stderr or result.stdout).strip()
            raise RunError(f"{tool.name} computed no signal timing: {output}")

    key = f"webster {version('eclipse-sumo')} {network_file.name} {vehicle_counts} {arguments}"
    output_file = get_cached_file(key, ".add.xml", write_output)
    return [float(phase.attrib["duration"]) for phase in ET.parse(output_file).iter("phase")]


def _write_routes(file: Path, vehicle_counts: Mapping[tuple[str, ...], int]) -> None:
    """Write one hour of traffic. The tool only counts the vehicles, so they depart together."""
    root = ET.Element("routes")
    for index, (edges, vehicle_count) in enumerate(vehicle_counts.items()):
        ET.SubElement(root, "route", id=str(index), edges=" ".join(edges))
        for number in range(vehicle_count):
            attributes = {"id": f"{index}.{number}", "route": str(index)}
            ET.SubElement(root, "vehicle", attributes, depart=str(_LAST_DEPARTURE_S))
    ET.indent(root)
    ET.ElementTree(root).write(file, encoding="utf-8")
