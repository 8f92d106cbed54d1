"""The conversion between scenario coordinates and CARLA's."""

import math

import numpy as np
import pytest

from sim_bridge.backends.carla.coordinates import CoordinateFrame
from sim_bridge.roads.netconvert import export_opendrive


def test_conversion_matches_worked_example_and_round_trips():
    poses = np.array([[10.0, 20.0, math.pi / 6]])
    coordinate_frame = CoordinateFrame(100.0, 5.0, centre_offset_m=2.0)
    carla_poses = coordinate_frame.to_carla(poses)
    assert carla_poses[0] == pytest.approx((-90 - math.sqrt(3), -14, -30))
    assert coordinate_frame.from_carla(carla_poses) == pytest.approx(poses)


def test_converted_paths_lie_on_lanes_of_carla_map(roads):
    carla = pytest.importorskip("carla")
    origin = (30.0, -70.0)
    carla_map = carla.Map("junction", export_opendrive(roads.network_file, origin))
    transforms = [waypoint.transform for waypoint in carla_map.generate_waypoints(0.1)]
    lane_points = np.array([(point.location.x, point.location.y) for point in transforms])
    lane_yaws_deg = np.array([point.rotation.yaw for point in transforms])
    for path in roads.paths:
        distances_m = np.arange(1, path.length_m - 1, 3.0)
        next_points = path.interpolate_points(distances_m + 0.5)
        dx, dy = (next_points - path.interpolate_points(distances_m - 0.5)).T
        poses = np.column_stack([path.interpolate_points(distances_m), np.arctan2(dy, dx)])
        for x, y, yaw_deg in CoordinateFrame(*origin).to_carla(poses):
            is_near = np.hypot(*(lane_points - (x, y)).T) < 0.2
            yaw_errors_deg = np.abs((lane_yaws_deg[is_near] - yaw_deg + 180) % 360 - 180)
            assert yaw_errors_deg.min(initial=180) < 5
