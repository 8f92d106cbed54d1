"""An approximation of PhysX's drivetrain: an engine with damping, a viscous clutch and a gearbox.

The defaults are those of CARLA's Lincoln MKZ where they are known, and otherwise PhysX's.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

NEUTRAL = 0
AUTOMATIC_LATENCY_S = 2.0  # The automatic gearbox waits this long before every shift.
SHIFT_DURATION_S = 0.5  # An automatic shift spends this long in neutral.
DOWNSHIFT_RPM_FRACTION, UPSHIFT_RPM_FRACTION = 0.5, 0.65
ENGINE_INERTIA_KGM2 = 1.0
# Torques in N m for each rad/s: of engine speed for the dampings, of slip for the clutch.
FULL_THROTTLE_DAMPING, IN_GEAR_DAMPING, NEUTRAL_DAMPING = 0.15, 2.0, 0.35
CLUTCH_STRENGTH = 10.0

_RPM_PER_RAD_S = 60 / math.tau


@dataclass(frozen=True)
class DrivetrainParameters:
    mass_kg: float = 1696.0
    wheel_radius_m: float = 0.355
    gear_ratios: tuple = (4.58, 2.96, 1.91, 1.45, 1.0, 0.75)
    final_ratio: float = 3.21
    max_rpm: float = 6500.0
    torque_curve: tuple = ((0, 350), (2000, 600), (4000, 680), (6500, 500))  # rpm, N m


def interpolate_curve(curve, x):
    """Interpolate linearly between (x, y) points. Beyond the last point, return its y."""
    for (low_x, low_y), (high_x, high_y) in pairwise(curve):
        if x <= high_x:
            return low_y + (high_y - low_y) * (x - low_x) / (high_x - low_x)
    return curve[-1][1]


class Drivetrain:
    """Starts in neutral with the engine at rest, regardless of the vehicle's speed."""

    def __init__(self, parameters):
        self._parameters = parameters
        self.gear = self._target_gear = NEUTRAL
        self._is_automatic = True
        self._engine_rad_s = self._time_since_shift_s = 0.0

    def apply_control(self, manual_gear_shift, gear):
        """`gear` is ignored unless `manual_gear_shift` is set. A manual shift is immediate."""
        self._is_automatic = not manual_gear_shift
        if manual_gear_shift:
            assert NEUTRAL <= gear <= len(self._parameters.gear_ratios), f"invalid gear {gear}"
            self.gear = self._target_gear = gear

    def step(self, throttle, speed_mps, has_traction, step_s):
        """Step the engine and the gearbox; return the resulting acceleration in m/s²."""
        parameters = self._parameters
        if self._is_automatic:
            self._update_automatic_gearbox(step_s)
        if self.gear != self._target_gear:
            throttle = 0.0
        idle_damping = NEUTRAL_DAMPING if self.gear == NEUTRAL else IN_GEAR_DAMPING
        damping = idle_damping + throttle * (FULL_THROTTLE_DAMPING - idle_damping)
        rpm = self._engine_rad_s * _RPM_PER_RAD_S
        torque_nm = throttle * interpolate_curve(parameters.torque_curve, rpm)
        rad_per_m = clutch_gain = 0.0
        if has_traction and self.gear != NEUTRAL:
            ratio = parameters.gear_ratios[self.gear - 1] * parameters.final_ratio
            rad_per_m = ratio / parameters.wheel_radius_m
            # Backward Euler: the clutch torque acts on the slip at the end of the step.
            clutch_gain = 1 / (1 / CLUTCH_STRENGTH + step_s * rad_per_m**2 / parameters.mass_kg)
        shaft_rad_s = speed_mps * rad_per_m
        inertia = ENGINE_INERTIA_KGM2 / step_s
        engine_rad_s = (inertia * self._engine_rad_s + torque_nm + clutch_gain * shaft_rad_s) / (
            inertia + damping + clutch_gain
        )
        self._engine_rad_s = min(max(engine_rad_s, 0.0), parameters.max_rpm / _RPM_PER_RAD_S)
        return clutch_gain * (self._engine_rad_s - shaft_rad_s) * rad_per_m / parameters.mass_kg

    def _update_automatic_gearbox(self, step_s):
        self._time_since_shift_s += step_s
        if self.gear != self._target_gear:
            if self._time_since_shift_s > SHIFT_DURATION_S:
                self.gear = self._target_gear
                self._time_since_shift_s = 0.0
        elif self._time_since_shift_s > AUTOMATIC_LATENCY_S:
            rpm_fraction = self._engine_rad_s * _RPM_PER_RAD_S / self._parameters.max_rpm
            if self.gear == NEUTRAL:
                self.gear = self._target_gear = 1
                self._time_since_shift_s = 0.0
            elif rpm_fraction > UPSHIFT_RPM_FRACTION:
                self._start_shift(self.gear + 1)
            elif rpm_fraction < DOWNSHIFT_RPM_FRACTION:
                self._start_shift(self.gear - 1)

    def _start_shift(self, gear):
        if 1 <= gear <= len(self._parameters.gear_ratios):
            self.gear = NEUTRAL
            self._target_gear = gear
            self._time_since_shift_s = 0.0
