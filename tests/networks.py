"""Builds test networks with netconvert, and has the helpers that the tests of roads share."""

import gzip
import math
import subprocess

from sim_bridge.roads.layout import Layout
from sim_bridge.roads.netconvert import get_sumo_executable
from sim_bridge.simulation.bridge import Bridge
from sim_bridge.traffic.scenario import load_scenario
from sim_bridge.traffic.schedule import Stream
from tests.support import load_flagship, open_flagship_simulation, run_bridge

CROSSROADS_BEARINGS_DEG = {"n": 0, "e": 90, "s": 180, "w": 270}


def compute_position(distance_m, bearing_deg, origin=(0, 0)):
    bearing_rad = math.radians(bearing_deg)
    return (
        origin[0] + distance_m * math.sin(bearing_rad),
        origin[1] + distance_m * math.cos(bearing_rad),
    )


def format_node(node_id, position, attributes=""):
    return f'<node id="{node_id}" x="{position[0]}" y="{position[1]}" {attributes}/>'


def format_two_way_road(name, outer_node, inner_node, attributes=""):
    """Return the edges `<name>_in`, which leads to `inner_node`, and `<name>_out`."""
    return [
        f'<edge id="{name}_in" from="{outer_node}" to="{inner_node}" {attributes}/>',
        f'<edge id="{name}_out" from="{inner_node}" to="{outer_node}" {attributes}/>',
    ]


def make_star_parts(
    arms=CROSSROADS_BEARINGS_DEG,
    length_m=100,
    edge_attributes='numLanes="2"',
    centre_attributes="",
    origin=(0, 0),
):
    """Return the node and edge elements of two-way arms that meet at the node `c`.

    `arms` maps names to bearings in degrees. The arm `n` has the edges `n_in` and `n_out`.
    """
    nodes = [format_node("c", compute_position(0, 0, origin), centre_attributes)]
    edges = []
    for name, bearing_deg in arms.items():
        nodes.append(format_node(name, compute_position(length_m, bearing_deg, origin)))
        edges += format_two_way_road(name, name, "c", edge_attributes)
    return nodes, edges


def build_network(file, nodes, edges, *options, connections=()):
    """Run netconvert on XML elements, and return `file`. The suffix `.xodr` selects OpenDRIVE."""
    command = [get_sumo_executable("netconvert"), "--offset.disable-normalization", "-X", "never"]
    for tag, elements in (("node", nodes), ("edge", edges), ("connection", connections)):
        input_file = file.with_name(f"{tag}s.xml")
        input_file.write_text(f"<{tag}s>{''.join(elements)}</{tag}s>")
        command += [f"--{tag}-files", input_file]
    output_option = "--opendrive-output" if file.suffix == ".xodr" else "--output-file"
    subprocess.run([*command, output_option, file, *options], check=True, capture_output=True)
    return file


def build_star(file, *options, **star_arguments):
    return build_network(file, *make_star_parts(**star_arguments), *options)


def build_roundabout(file):
    """Build four single-lane arms on a two-lane ring with a radius of 22 m."""
    nodes, edges = [], []
    for name, bearing_deg in CROSSROADS_BEARINGS_DEG.items():
        nodes.append(format_node(name, compute_position(42, bearing_deg)))
        nodes.append(format_node(f"r{name}", compute_position(22, bearing_deg)))
        edges += format_two_way_road(name, name, f"r{name}")
    for start, end in zip("nwse", "wsen", strict=True):
        start_deg = CROSSROADS_BEARINGS_DEG[start]
        points = (compute_position(22, start_deg - angle_deg) for angle_deg in range(0, 91, 15))
        shape = " ".join(f"{x},{y}" for x, y in points)
        edges.append(
            f'<edge id="ring_{start}" from="r{start}" to="r{end}" numLanes="2" shape="{shape}"/>'
        )
    return build_network(file, nodes, edges)


def build_multi_edge_arm(file):
    """Build a west arm of two edges, which lacks two connections.

    Its entry gains a left-turn lane that no lane connects to, and its exit drops a lane.
    """
    nodes, edges = make_star_parts({"n": 0, "e": 90, "s": 180}, edge_attributes='numLanes="1"')
    nodes.append(format_node("m", compute_position(40, 270)))
    nodes.append(format_node("w", compute_position(110, 265)))
    edges += format_two_way_road("far", "w", "m")
    edges += format_two_way_road("w", "m", "c", 'numLanes="2"')
    connections = [
        f'<connection from="{from_edge}" fromLane="{from_lane}" to="{to_edge}" toLane="{to_lane}"/>'
        for from_edge, from_lane, to_edge, to_lane in [
            ("far_in", 0, "w_in", 0),
            ("w_in", 0, "e_out", 0),
            ("w_in", 0, "s_out", 0),
            ("w_in", 1, "n_out", 0),
            ("w_out", 0, "far_out", 0),
            ("e_in", 0, "w_out", 1),
            ("e_in", 0, "n_out", 0),
            ("e_in", 0, "s_out", 0),
        ]
    ]
    return build_network(file, nodes, edges, "--no-turnarounds", connections=connections)


def build_restricted_lanes(file):
    """Build a signalised crossroads whose edges each have a sidewalk, a bus lane and a car lane."""
    nodes, edges = make_star_parts(
        edge_attributes='numLanes="3"', centre_attributes='type="traffic_light"'
    )
    lanes = '<lane index="0" allow="pedestrian"/><lane index="1" allow="bus"/>'
    edges = [edge.replace("/>", f">{lanes}</edge>") for edge in edges]
    return build_network(file, nodes, edges, "--crossings.guess")


def build_two_junctions(file):
    """Build the crossroads `c`, and the T-junction `e` 300 m to its east."""
    nodes, edges = make_star_parts(length_m=300)
    for name, y in (("up", 90), ("down", -90)):
        nodes.append(format_node(name, (300, y)))
        edges += format_two_way_road(name, name, "e")
    return build_network(file, nodes, edges)


def build_gzipped(file):
    compressed_file = file.with_name(f"{file.name}.gz")
    compressed_file.write_bytes(gzip.compress(build_star(file).read_bytes()))
    return compressed_file


# Each builder takes the path of a `.net.xml`, and returns the file that it wrote in that directory.
NETWORK_BUILDERS = {
    "three skewed arms": lambda file: build_star(file, arms={"a": 20, "b": 135, "c2": 250}),
    "five arms": lambda file: build_star(file, arms={f"a{i}": 72 * i + 5 for i in range(5)}),
    "roundabout": build_roundabout,
    "left-hand": lambda file: build_star(file, "--lefthand"),
    "multi-edge arm": build_multi_edge_arm,
    "sidewalks and bus lanes": build_restricted_lanes,
    "custom lengths": lambda file: build_star(file, edge_attributes='numLanes="2" length="400"'),
    "large coordinates": lambda file: build_star(file, origin=(690_000, 5_400_000)),
    "no internal lanes": lambda file: build_star(file, "--no-internal-links"),
    "unregulated": lambda file: build_star(file, centre_attributes='type="unregulated"'),
    "short arms": lambda file: build_star(file, length_m=19),
    "opendrive": lambda file: build_star(file.with_name("map.xodr"), "--no-turnarounds"),
    "gzipped": build_gzipped,
}


def build_network_overrides(network_name, directory):
    """Build a network of `NETWORK_BUILDERS`, and return the overrides that select it."""
    return {"scenario.network": str(NETWORK_BUILDERS[network_name](directory / "user.net.xml"))}


def load_roads(overrides=None):
    return load_scenario(load_flagship(overrides).scenario).roads


def load_layout(network_file):
    scenario = load_flagship({"scenario.network": str(network_file)}).scenario
    return Layout(scenario, scenario)


def simulate_episodes(overrides, episode_count):
    """Return the records of the first validation episodes. Learning vehicles use full throttle."""
    with open_flagship_simulation(overrides) as (task, traffic, backend):
        episodes = [traffic.generate_episode(Stream.VALIDATION, i) for i in range(episode_count)]
        return run_bridge(Bridge(task, backend, episodes))


def get_west_start_offsets(layout):
    """Map the (turn, entry lane) of each path from the west, except U-turns, to its starting y."""
    return {
        (path.turn, path.entry_lane): round(path.knots[0, 2], 2)
        for path in layout.paths
        if layout.arms[path.entry].name == "west" and path.entry != path.exit
    }


def get_pair_conflicts(conflicts, ego_path, other_path):
    """Return the zones and the shared segments of one pair of paths."""
    return (
        conflicts.zones[slice(*conflicts.zone_span[ego_path, other_path])],
        conflicts.shared_segments[slice(*conflicts.segment_span[ego_path, other_path])],
    )


def is_in_any_zone(zones, ego_m, other_m):
    """Return whether one of `zones` contains both front-bumper distances."""
    return any(
        start_m <= ego_m <= end_m and other_start_m <= other_m <= other_end_m
        for start_m, end_m, other_start_m, other_end_m, *_ in zones
    )
