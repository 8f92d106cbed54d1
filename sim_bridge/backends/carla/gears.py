"""Gear selection. CARLA spawns a vehicle in neutral, and its automatic gearbox takes 2 s to shift.

The backend therefore shifts manually from the first tick, by speed alone.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from sim_bridge.arrays import Floats

# Engine braking and the jerk of a shift grow with engine speed, so it is limited to this fraction.
_MAX_RPM_FRACTION = 0.6
_DOWNSHIFT_HYSTERESIS_MPS = 2.0
# The table covers the speeds from 0 to `_MAX_SPEED_MPS` at this many points.
_GRID_POINT_COUNT = 1001
_MAX_SPEED_MPS = 100.0
_CM_PER_M = 100.0


class GearTable(NamedTuple):
    upshift_speeds_mps: Floats  # (gears - 1,): where gears 2, 3, ... engage; infinity for never.
    speeds_mps: Floats  # (speeds,)
    zero_torque_throttles: Floats  # (gears, speeds): the throttle that cancels engine braking.


def build_gear_table(physics: Any, required_accel_mps2: float) -> GearTable:
    """Build the table for a `carla.VehiclePhysicsControl`.

    The gear for a speed is the highest one in which full throttle gives `required_accel_mps2`, but
    at least the lowest one that keeps the engine below `_MAX_RPM_FRACTION` of `max_rpm`.
    """
    speeds_mps = np.linspace(0.0, _MAX_SPEED_MPS, _GRID_POINT_COUNT)
    ratios = np.array([[gear.ratio * physics.final_ratio] for gear in physics.forward_gears])
    engine_rad_per_m = ratios * _CM_PER_M / max(wheel.radius for wheel in physics.wheels)
    engine_rad_s = engine_rad_per_m * speeds_mps  # (gears, speeds)
    rpm = engine_rad_s * 60 / math.tau
    curve_rpm, curve_nm = np.array([(point.x, point.y) for point in physics.torque_curve]).T
    torque_nm = np.interp(rpm, curve_rpm, curve_nm)

    has_enough_torque = torque_nm * engine_rad_per_m / physics.mass >= required_accel_mps2
    is_upshift_due = has_enough_torque[1:] | (rpm[:-1] > _MAX_RPM_FRACTION * physics.max_rpm)
    due_speeds_mps = np.where(is_upshift_due, speeds_mps, np.inf).min(axis=1)
    upshift_speeds_mps = np.minimum.accumulate(due_speeds_mps[::-1])[::-1].copy()

    # The engine's net torque is linear in the throttle: -braking_nm at 0, and driving_nm at 1.
    braking_nm = physics.damping_rate_zero_throttle_clutch_engaged * engine_rad_s
    driving_nm = np.maximum(torque_nm - physics.damping_rate_full_throttle * engine_rad_s, 1.0)
    return GearTable(upshift_speeds_mps, speeds_mps, braking_nm / (braking_nm + driving_nm))


@njit(cache=True)
def select_gear(table: GearTable, current_gear: int, speed_mps: float) -> int:
    """Return the gear for the next step, counted from 1. `current_gear` is 0 in neutral."""
    min_gear = 1 + (table.upshift_speeds_mps <= speed_mps).sum()
    max_gear = 1 + (table.upshift_speeds_mps <= speed_mps + _DOWNSHIFT_HYSTERESIS_MPS).sum()
    return int(min(max(current_gear, min_gear), max_gear))


@njit(cache=True)
def get_zero_torque_throttle(table: GearTable, gear: int, speed_mps: float) -> float:
    """Return the throttle that cancels engine braking in `gear` at `speed_mps`."""
    throttles = table.zero_torque_throttles[gear - 1]
    return float(throttles[min(np.searchsorted(table.speeds_mps, speed_mps), len(throttles) - 1)])
