"""Times the loading of a large route file, and the preparation of many vehicle types.

    python benchmarks/demand.py

The script generates its inputs, and starts each measurement with an empty cache. It exits with
status 1 if a target is missed.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
import xml.etree.ElementTree as ET
from pathlib import Path

from cases import FLAGSHIP

from opencda_marl.config.loader import load_profile
from opencda_marl.rollout.assembly import build_traffic
from sim_bridge.roads.netconvert import get_sumo_executable
from sim_bridge.traffic.scenario import load_scenario
from sim_bridge.traffic.schedule import Stream

GRID_SIZE = 30
MAX_LOAD_S = 120.0
TYPE_COUNT = 50
MAX_TYPE_RATIO = 3.0
REPEAT_COUNT = 3


def write_grid_trips(directory: Path, trip_count: int) -> tuple[Path, Path]:
    """Write a grid network, and trips between random edges over one day."""
    network_file, route_file = directory / "grid.net.xml", directory / "trips.rou.xml"
    command = [get_sumo_executable("netgenerate"), "--grid", f"--grid.number={GRID_SIZE}"]
    subprocess.run([*command, f"--output-file={network_file}"], check=True, capture_output=True)
    edges = [
        edge.attrib["id"]
        for edge in ET.parse(network_file).iter("edge")
        if "function" not in edge.attrib
    ]
    generator = random.Random(0)
    trips = (
        f'<trip id="{index}" depart="{86_400 * index / trip_count:.2f}" '
        f'from="{generator.choice(edges)}" to="{generator.choice(edges)}"/>\n'
        for index in range(trip_count)
    )
    route_file.write_text(f"<routes>\n{''.join(trips)}</routes>\n")
    return network_file, route_file


def measure_trip_loading(directory: Path, trip_count: int) -> float:
    """Run `inspect --json` twice, and return the wall time of the first, uncached run."""
    network_file, route_file = write_grid_trips(directory, trip_count)
    command = [sys.executable, "-m", "opencda_marl", "inspect", str(network_file), "--json"]
    command += [f"--routes={route_file}", "--junction=AP15"]  # The centre of the grid.
    environment = os.environ | {"PCMA_TRAFFIC_CACHE": str(directory / "cache")}
    wall_times_s = []
    for label in ("empty cache", "cached"):
        start_s, start_cpu_s = time.perf_counter(), sum(os.times()[2:4])
        summary = json.loads(subprocess.check_output(command, env=environment))
        wall_times_s.append(time.perf_counter() - start_s)
        print(
            f"{trip_count:,} trips on a {GRID_SIZE} x {GRID_SIZE} grid, {label}: "
            f"{wall_times_s[-1]:.1f} s, {sum(os.times()[2:4]) - start_cpu_s:.1f} s of CPU; "
            f"{summary['vehicle_count']:,} cross the junction",
            flush=True,
        )
    return wall_times_s[0]


def measure_type_preparation(directory: Path, type_count: int) -> float:
    """Return the wall time from a route file to the first episode, on the standard roads."""
    types = (
        f'<vType id="{index}" length="{3.5 + 0.17 * index:.2f}" width="{1.6 + 0.02 * index:.2f}"/>'
        for index in range(type_count)
    )
    trips = (
        f'<trip id="{index}" type="{index % type_count}" depart="{2 * index}" '
        f'from="in{index % 4}" to="out{(index + 2) % 4}"/>'
        for index in range(TYPE_COUNT)
    )
    route_file = directory / "types.rou.xml"
    route_file.write_text(f"<routes>{''.join(types)}{''.join(trips)}</routes>")
    os.environ["PCMA_TRAFFIC_CACHE"] = tempfile.mkdtemp(dir=directory)
    profile = load_profile(FLAGSHIP, {"scenario.routes": str(route_file)})
    start_s = time.perf_counter()
    roads, demands = load_scenario(profile.scenario)
    build_traffic(profile, roads, demands).generate_episode(Stream.TRAINING, 0)
    elapsed_s = time.perf_counter() - start_s
    assert len(demands[0].vehicle_types) == type_count
    return elapsed_s


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trips", type=int, default=100_000, help="default: 100000")
    trip_count = parser.parse_args().trips
    with tempfile.TemporaryDirectory() as name:
        load_s = measure_trip_loading(Path(name), trip_count)
        # The minimum leaves out the first repeat's one-time costs, such as loading the kernels.
        one_s, many_s = (
            min(measure_type_preparation(Path(name), count) for _ in range(REPEAT_COUNT))
            for count in (1, TYPE_COUNT)
        )
    print(
        f"1 vehicle type: {one_s:.2f} s; {TYPE_COUNT} types: {many_s:.2f} s, "
        f"{many_s / one_s:.1f} times as long"
    )
    print(f"Targets: {MAX_LOAD_S:g} s for 100,000 trips, and {MAX_TYPE_RATIO:g} times")
    return int(load_s > MAX_LOAD_S or many_s > MAX_TYPE_RATIO * one_s)


if __name__ == "__main__":
    sys.exit(main())
