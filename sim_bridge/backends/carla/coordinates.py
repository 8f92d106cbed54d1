"""Converts poses between the scenario's coordinates and CARLA's.

CARLA's y axis is the negative of the scenario's, so its yaw, in degrees, increases clockwise.
"""

from typing import Any, NamedTuple

import numpy as np

from sim_bridge.arrays import Floats
from sim_bridge.backends.carla.client import import_carla


class CoordinateFrame(NamedTuple):
    # CARLA's origin in scenario coordinates. Its 32-bit floats are imprecise far from the origin.
    origin_x: float
    origin_y: float
    # The distance from an actor's location forward to the centre of its bounding box.
    centre_offset_m: float = 0.0

    def to_carla(self, poses: Floats) -> Floats:
        """Convert (n, 3) centre x, y and heading to (n, 3) actor x, y and yaw."""
        heading_rad = poses[:, 2]
        x = poses[:, 0] - self.origin_x - self.centre_offset_m * np.cos(heading_rad)
        y = poses[:, 1] - self.origin_y - self.centre_offset_m * np.sin(heading_rad)
        return np.column_stack([x, -y, -np.degrees(heading_rad)])

    def from_carla(self, poses: Floats) -> Floats:
        """Convert (n, 3) actor x, y and yaw to (n, 3) centre x, y and heading."""
        heading_rad = -np.radians(poses[:, 2])
        x = self.origin_x + poses[:, 0] + self.centre_offset_m * np.cos(heading_rad)
        y = self.origin_y - poses[:, 1] + self.centre_offset_m * np.sin(heading_rad)
        return np.column_stack([x, y, heading_rad])

    def create_transforms(self, poses: Floats, heights_m: Floats) -> list[Any]:
        """Return a `carla.Transform` for each of (n, 3) centre `poses`, at (n,) `heights_m`."""
        carla = import_carla()
        carla_poses = self.to_carla(poses).tolist()
        return [
            carla.Transform(carla.Location(x, y, z), carla.Rotation(0.0, yaw_deg, 0.0))
            for (x, y, yaw_deg), z in zip(carla_poses, heights_m.tolist(), strict=True)
        ]
