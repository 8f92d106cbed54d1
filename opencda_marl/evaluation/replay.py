"""Extracts the data for top-down rendering: road geometry, snapshots and `replay.json`."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from opencda_marl.config.schema import Profile
from opencda_marl.runs.directory import FORMAT_VERSION
from sim_bridge.arrays import Floats
from sim_bridge.io.files import write_text
from sim_bridge.roads.layout import Layout
from sim_bridge.simulation.records import EpisodeRecord
from sim_bridge.traffic.schedule import Stream
from sim_bridge.vehicles import Status

REPLAY_DURATION_S = 180.0
_FRAME_INTERVAL_S = 0.2
_DEFAULT_LANE_WIDTH_M = 3.2  # SUMO's default.

# Indices into the columns of `EpisodeRecord.trajectory`.
_TIME_COLUMN = 0
_VEHICLE_COLUMN = 1
_POSE_COLUMNS = slice(2, 5)
_SIZE_COLUMNS = slice(6, 8)


def get_trajectory_duration_s(
    stream: Stream, episode_number: int, save_trajectories: bool
) -> float:
    """Return how many seconds of an episode's trajectory must be recorded.

    Without `save_trajectories`, only the replay needs any: the start of evaluation episode 0.
    """
    if save_trajectories:
        return math.inf
    return REPLAY_DURATION_S if stream == Stream.EVALUATION and episode_number == 0 else 0.0


def build_road_geometry(profile: Profile) -> dict[str, Any]:
    """Return the lane centre lines, the centre and the size of the scenario's first junction."""
    junction = profile.scenario.junctions[0]
    lanes = {}
    junction_entry_points = []
    for path in Layout(junction, profile.scenario).paths:
        knot_distances_m = path.knots[:, 0]
        for lane in path.lanes:
            lane_end_m = lane.start_m + lane.length_m
            distances_m = np.unique(np.clip(knot_distances_m, lane.start_m, lane_end_m))
            lanes[lane.id] = {
                "inside": lane.is_internal,
                "line": path.interpolate_points(distances_m).round(2).tolist(),
            }
        junction_entry_points.append(path.interpolate_points(np.array([path.junction_m]))[0])
    min_corner = np.min(junction_entry_points, axis=0)
    max_corner = np.max(junction_entry_points, axis=0)
    return {
        "lanes": [lane for lane in lanes.values() if len(lane["line"]) > 1],
        "lane_width_m": junction.roads.lane_width_m if junction.roads else _DEFAULT_LANE_WIDTH_M,
        "centre": ((min_corner + max_corner) / 2).round(2).tolist(),
        "junction_m": round(float((max_corner - min_corner).max()), 2),
    }


def write_replay(directory: Path, record: EpisodeRecord, profile: Profile) -> None:
    """Write the first `REPLAY_DURATION_S` seconds of `record.trajectory` to `replay.json`."""
    assert record.trajectory is not None
    rows = record.trajectory[record.trajectory[:, _TIME_COLUMN] < REPLAY_DURATION_S - 1e-6]
    rows = rows[np.argsort(rows[:, _VEHICLE_COLUMN], kind="stable")]
    _, start_indices = np.unique(rows[:, _VEHICLE_COLUMN], return_index=True)
    rows_by_vehicle = np.split(rows, start_indices)[1:]
    replay = {
        "format_version": FORMAT_VERSION,
        "episode": record.number,
        "vehicles": [_build_replay_vehicle(record, trajectory) for trajectory in rows_by_vehicle],
        "objectives": list(profile.MARL.objective_groups),
        "roads": build_road_geometry(profile),
    }
    write_text(directory / "replay.json", json.dumps(replay, separators=(",", ":")) + "\n")


def _build_replay_vehicle(record: EpisodeRecord, trajectory: Floats) -> dict[str, Any]:
    """Return the replay entry of the vehicle whose rows are `trajectory`.

    Its `track` has rows of time, x, y and heading: one per frame, and the vehicle's last step.
    """
    vehicle_id = int(trajectory[0, _VEHICLE_COLUMN])
    times_s = trajectory[:, _TIME_COLUMN]
    is_sampled = np.diff(np.floor(times_s / _FRAME_INTERVAL_S + 1e-6), prepend=-1) > 0
    is_sampled[-1] = True
    track = np.column_stack([times_s[is_sampled], trajectory[is_sampled, _POSE_COLUMNS]])
    has_finished = record.finished_s[vehicle_id] <= times_s[-1] + 1e-3
    return {
        "size": trajectory[0, _SIZE_COLUMNS].tolist(),
        "preference": record.preferences[vehicle_id].round(4).tolist(),
        "outcome": Status(record.outcome[vehicle_id]).name.lower() if has_finished else None,
        "track": track.round(2).tolist(),
    }


def extract_midpoint_snapshot(record: EpisodeRecord) -> Floats:
    """Return the vehicles on the road at the time of the middle row of `record.trajectory`.

    The shape is (vehicles, 5 + objectives). The columns are x and y in metres, the heading in
    degrees, the length and the width in metres, and then the preference.
    """
    assert record.trajectory is not None
    times_s = record.trajectory[:, _TIME_COLUMN]
    midpoint_s = times_s[len(times_s) // 2] if len(times_s) else 0.0
    rows = record.trajectory[times_s == midpoint_s]
    preferences = record.preferences[rows[:, _VEHICLE_COLUMN].astype(int)]
    return np.column_stack([rows[:, _POSE_COLUMNS], rows[:, _SIZE_COLUMNS], preferences])
