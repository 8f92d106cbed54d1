"""Runs SUMO's duarouter, which expands flows, samples types and routes trips."""

import math
import os
import re
import subprocess
import tempfile
import threading
import xml.etree.ElementTree as ET
from collections.abc import Iterator
from pathlib import Path

import sumo

from sim_bridge.errors import InputError
from sim_bridge.io import xml_files
from sim_bridge.roads.importing import SourceNetwork
from sim_bridge.roads.netconvert import get_sumo_executable
from sim_bridge.traffic.routes.preprocessing import RouteInput
from sim_bridge.traffic.routes.xml_elements import VEHICLE_TAGS

TIMEOUT_S = 1800.0
MAX_OUTPUT_BYTES = 4_000_000_000
# Up to this value of trip count times edge count, use Dijkstra's algorithm, which breaks ties
# between routes as sumo does. Above it use A*, which is four times as fast on a large network.
_MAX_DIJKSTRA_SIZE = 20_000_000
_BATCH_COUNT = 100
_MAX_REPORTED_ERRORS = 2
_FIXED_OPTIONS = (
    "--route-files=routes.xml",
    "--additional-files=locations.xml",
    "--output-file=stdout",
    "--alternatives-output=NUL",
    "--skip-new-routes",  # An explicit route is validated, but never repaired or replaced.
    "--precision=6",
    "--no-step-log",
    "--aggregate-warnings=-1",
    "--language=C",
    "--xml-validation=never",
    "--xml-validation.net=never",
    "--xml-validation.routes=never",
)
# Allowed PROJ parameters. Those that name files, such as `+init` or `+nadgrids`, are excluded.
_SAFE_PROJECTION_PATTERN = re.compile(
    r"(\s*\+(proj|zone|south|ellps|datum|units|no_defs|lat_\w+|lon_0|[xyk]_0|k|[ab])\b(=[\w.-]+)?)+\s*"
)


def run_duarouter(
    route_input: RouteInput, network: SourceNetwork, seed: int, log_lines: list[str]
) -> Iterator[ET.Element]:
    """Yield the `vType` and `vehicle` elements that duarouter writes, while it runs.

    After it exits, append its stderr to `log_lines`, and raise `InputError` if it failed. Each
    element is cleared when the next one is requested.
    """
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryFile() as log_file:
        command = _prepare_command(route_input, network, Path(directory))
        projection_data = str(Path(sumo.SUMO_HOME, "data", "proj"))
        environment = {"PROJ_DATA": projection_data, **os.environ, "SUMO_HOME": sumo.SUMO_HOME}
        with subprocess.Popen(
            [*command, f"--seed={seed}"],
            cwd=directory,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=log_file,
        ) as process:
            yield from _read_output(process, route_input)
        log_file.seek(0)
        log_lines += log_file.read().decode(errors="replace").splitlines()
    # With --ignore-errors, duarouter drops an unknown edge or zone from a trip and only logs it.
    # sumo rejects such a trip, so that message counts as an error.
    errors = [line for line in log_lines if line.startswith("Error") or " not known" in line]
    if errors or process.returncode != 0:
        causes = errors or [f"duarouter exited with status {process.returncode}"]
        raise InputError(format_error(route_input, causes[:_MAX_REPORTED_ERRORS]))


def _read_output(
    process: "subprocess.Popen[bytes]", route_input: RouteInput
) -> Iterator[ET.Element]:
    """Yield elements from stdout, and kill `process` at `TIMEOUT_S` or `MAX_OUTPUT_BYTES`."""
    assert process.stdout is not None
    file_names = ", ".join(map(str, route_input.files))
    timed_out = threading.Event()
    byte_count = 0
    parser: ET.XMLPullParser[ET.Element] = ET.XMLPullParser(["end"])

    def kill_on_timeout() -> None:
        timed_out.set()
        process.kill()

    timer = threading.Timer(TIMEOUT_S, kill_on_timeout)
    timer.start()
    try:
        while chunk := os.read(process.stdout.fileno(), 1 << 16):
            byte_count += len(chunk)
            if byte_count > MAX_OUTPUT_BYTES:
                raise InputError(
                    f"{file_names}: the routes exceed the limit of {MAX_OUTPUT_BYTES:,} bytes"
                )
            parser.feed(chunk)
            for *_, element in parser.read_events():
                assert isinstance(element, ET.Element)
                if element.tag == "routes":  # Only a status message follows the closing tag.
                    process.communicate()
                    return
                if element.tag in ("vType", "vehicle"):
                    yield element
                    element.clear()
        process.wait()
    finally:
        timer.cancel()
        timer.join()
        process.kill()
    if timed_out.is_set():
        raise InputError(f"{file_names}: routing exceeds the limit of {TIMEOUT_S:,g} s")


def _prepare_command(route_input: RouteInput, network: SourceNetwork, directory: Path) -> list[str]:
    """Write duarouter's input into `directory`, and return a command that runs there."""
    ET.ElementTree(route_input.build_document()).write(directory / "routes.xml", encoding="utf-8")
    ET.ElementTree(route_input.locations).write(directory / "locations.xml", encoding="utf-8")
    configuration = route_input.configuration
    attribute_names = {
        name
        for source in route_input.sources.values()
        for element in source.element.iter()
        for name in element.attrib
    }
    uses_geo_coordinates = any("lon" in name.lower() for name in attribute_names)
    uses_junctions = any("Junction" in name for name in attribute_names)
    network_file = network.normalised_file.resolve()
    if uses_geo_coordinates:
        network_file = _restore_projection(network, directory / "network.xml")
    command = [
        get_sumo_executable("duarouter"),
        *_FIXED_OPTIONS,
        *configuration.routing_options,
        f"--net-file={network_file}",
        f"--route-steps={_compute_batch_duration_s(route_input)}",
        f"--routing-algorithm={_select_algorithm(route_input, network)}",
        f"--junction-taz={configuration.junction_taz or uses_junctions}",
        f"--ignore-errors={configuration.ignore_route_errors}",
    ]
    _, period_end_s = configuration.period_s
    if math.isfinite(period_end_s):
        command.append(f"--end={period_end_s:.3f}")
    return command


def _compute_batch_duration_s(route_input: RouteInput) -> int:
    """Return `--route-steps`. Batches bound duarouter's memory, and let it stream its output."""
    extents = [source.extent for source in route_input.sources.values()]
    _, period_end_s = route_input.configuration.period_s
    begin_s = min(extent.begin_s for extent in extents)
    end_s = min(max(extent.end_s for extent in extents), period_end_s)
    return max(math.ceil((end_s - begin_s) / _BATCH_COUNT), 1)


def _select_algorithm(route_input: RouteInput, network: SourceNetwork) -> str:
    trip_count = sum(
        source.vehicle_count
        for source in route_input.sources.values()
        if "route" not in source.element.attrib and source.element.find("route") is None
    )
    edge_count = len(network.net.getEdges(withInternal=False))
    return "dijkstra" if trip_count * edge_count <= _MAX_DIJKSTRA_SIZE else "astar"


def _restore_projection(network: SourceNetwork, output_file: Path) -> Path:
    """Write the network with its original geo-reference, which longitudes and latitudes need."""
    content = xml_files.read_bytes(network.file)
    original = xml_files.parse_xml(network.file, content, ("net", "osm", "OpenDRIVE"), "a network")
    tree = ET.parse(network.normalised_file)
    locations = zip(tree.iter("location"), original.iter("location"), strict=False)
    for location, original_location in locations:
        if _SAFE_PROJECTION_PATTERN.fullmatch(original_location.get("projParameter", "")):
            location.attrib = original_location.attrib
    tree.write(output_file, encoding="utf-8")
    return output_file


def format_error(route_input: RouteInput, lines: list[str]) -> str:
    """Join SUMO's message `lines`, prefixed with the input file and element that they refer to."""
    message = " ".join(line.removeprefix("Error: ").removeprefix("Warning: ") for line in lines)
    location = ", ".join(map(str, route_input.files))
    # In reverse order, so that the first element that the message names takes precedence.
    for kind, element_id in reversed(re.findall(r"(\w+) '([^']*)'", message)):
        tag = kind.lower()
        if tag in VEHICLE_TAGS:
            source = route_input.sources.get((tag == "flow", element_id))
            source = source or route_input.find_source(element_id)
            if source:
                location = source.format_name()
        elif tag != "edge" and element_id in route_input.defining_files:
            location = str(route_input.defining_files[element_id])
    if "no valid route" in message:
        message += " To skip such vehicles, set ignore-route-errors in a .sumocfg."
    return f"{location}: {message}"
