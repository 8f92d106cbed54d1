"""Helpers that several test modules share."""

import json
import subprocess
import sys
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely

from opencda_marl.config.loader import load_profile
from opencda_marl.rollout.assembly import open_simulation
from sim_bridge.simulation.bridge import Bridge
from sim_bridge.traffic.schedule import Schedule, Stream, Trip
from sim_bridge.vehicles import VEHICLE, Status

ROOT = Path(__file__).resolve().parent.parent
FLAGSHIP = "pcma/intersection/pcmasac_directpref_vector"
SHORT_RUN_OVERRIDES = {
    "training.decisions": 12_000,
    "training.workers": 2,
    "training.validations": 3,
    "training.validation_episodes": 2,
    "evaluation.episodes": 3,
    "evaluation.swap_preferences": False,
    "evaluation.report": False,
    "scenario.time.arrivals_s": 20,
}


def load_flagship(overrides=None):
    return load_profile(FLAGSHIP, overrides)


def build_schedule(*trips):
    """Each trip is (departure time, entry arm, exit arm, entry lane, exit lane)."""
    return Schedule.from_trips([Trip(*trip) for trip in trips], 120.0)


def apply_full_throttle(observation, time_s):
    return np.ones(len(observation.ids))


def enable_trajectories(episode):
    return replace(episode, trajectory_duration_s=np.inf)


def run_bridge(bridge, driver=apply_full_throttle):
    """Run all episodes with actions from `driver(observation, time_s)`; return records by world."""
    records, decision = {}, 0
    while bridge.episodes:
        records |= bridge.step(driver(bridge.observation, decision * 0.4)).finished_episodes
        decision += 1
    return [records[world] for world in sorted(records)]


@contextmanager
def open_flagship_simulation(overrides=None):
    simulation = open_simulation(load_flagship(overrides))
    with closing(simulation.backend):
        yield simulation


def run_trips(simulation, *trips, driver=apply_full_throttle, controllers=None):
    """Return the record of an episode of `trips`. A vehicle's id is its index in `trips`."""
    episode = simulation.traffic.build_episode(build_schedule(*trips), Stream.VALIDATION, 0)
    if controllers:
        episode.vehicles["controller"] = controllers
    bridge = Bridge(simulation.task, simulation.backend, [enable_trajectories(episode)])
    return run_bridge(bridge, driver)[0]


def simulate_trips(*trips, driver=apply_full_throttle, overrides=None):
    """Call `run_trips` on a new simulation, which uses SUMO unless `overrides` names a backend."""
    with open_flagship_simulation(overrides) as simulation:
        return run_trips(simulation, *trips, driver=driver)


def get_carla_overrides(address, backend="carla"):
    return {"backend": backend, "carla.servers": address}


def compute_path_errors_m(record, roads):
    """Return each vehicle's maximum distance between its centre and its path's centre line."""
    errors = []
    for number, trip in enumerate(
        zip(record.entry, record.exit, record.entry_lane, record.exit_lane, strict=True)
    ):
        line = shapely.LineString(roads.paths[get_path_index(roads, *trip)].knots[:, 1:])
        centres = record.trajectory[record.trajectory[:, 1] == number, 2:4]
        errors.append(shapely.distance(line, shapely.points(centres)).max())
    return errors


def get_path_index(roads, entry_arm, exit_arm, entry_lane, exit_lane):
    names = [arm.name for arm in roads.arms]
    return roads.path_index[names.index(entry_arm), names.index(exit_arm), entry_lane, exit_lane]


def make_vehicles(*states):
    """Return default cars that drive in world 0. Each state is (path, distance_m, speed_mps)."""
    vehicles = np.zeros(len(states), dtype=VEHICLE)
    vehicles["id"], vehicles["status"] = np.arange(len(states)), Status.DRIVING
    vehicles["length_m"], vehicles["width_m"] = 4.8, 1.9
    vehicles["max_accel_mps2"], vehicles["max_decel_mps2"] = 2.6, 4.5
    vehicles["path"], vehicles["distance_m"], vehicles["speed_mps"] = zip(*states, strict=True)
    return vehicles


def make_rectangle(x, y, heading_rad, length, width):
    body = shapely.box(-length / 2, -width / 2, length / 2, width / 2)
    rotated = shapely.affinity.rotate(body, heading_rad, origin=(0, 0), use_radians=True)
    return shapely.affinity.translate(rotated, x, y)


def build_command(script, *arguments, settings=None):
    """`script` is a file name in `scripts/`, or a subcommand of `pcma-traffic`."""
    installed = [str(Path(sys.executable).with_name("pcma-traffic")), script]
    program = [sys.executable, str(ROOT / "scripts" / script)] if "." in script else installed
    argv = [*program, *map(str, arguments)]
    return argv + [f"--set={key}={value}" for key, value in (settings or {}).items()]


def run_script(script, *arguments, settings=None, **options):
    argv = build_command(script, *arguments, settings=settings)
    return subprocess.run(argv, capture_output=True, text=True, timeout=900, **options)


def load_json_lines(file):
    return [json.loads(line) for line in file.read_text().splitlines()]
