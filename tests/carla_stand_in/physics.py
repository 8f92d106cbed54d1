"""A bicycle model with a drivetrain, actuator lags, drag and understeer, in CARLA's coordinates."""

import math
from dataclasses import dataclass

from tests.carla_stand_in.drivetrain import Drivetrain, DrivetrainParameters, interpolate_curve

# Each point is a speed in km/h and the fraction of the maximum wheel angle available at it.
STEERING_CURVE = [[0.0, 1.0], [20.0, 0.9], [60.0, 0.8], [120.0, 0.7]]

_SUBSTEP_COUNT = 2
_SLIDING_FRICTION_MPS2 = 8.0
_GRAVITY_MPS2 = 9.81
_ROAD_THICKNESS_M = 0.2  # A vehicle that is further below the surface has fallen through.
_KMH_PER_MPS = 3.6


@dataclass(frozen=True)
class VehicleParameters(DrivetrainParameters):
    length_m: float = 4.9
    width_m: float = 1.84
    wheelbase_m: float = 2.85
    centre_offset_m: float = 0.3  # From the actor's origin forward to the bounding box's centre.
    brake_mps2: float = 7.5
    throttle_lag_s: float = 0.25
    brake_lag_s: float = 0.1
    steer_lag_s: float = 0.08
    max_wheel_angle_deg: float = 70.0
    drag_per_m: float = 0.0015  # Times the squared speed, the deceleration due to drag.
    rolling_mps2: float = 0.2
    understeer_s2pm2: float = 0.001  # The curvature is divided by 1 + this times the squared speed.


class Vehicle:
    def __init__(self, parameters, transform):
        self.parameters = parameters
        self.drivetrain = Drivetrain(parameters)
        self.has_physics = True
        self.is_over_road = True
        self.is_grounded = False
        self.speed_mps = self.vertical_speed_mps = 0.0
        self._lateral_speed_mps = 0.0  # Nonzero only after an impact.
        self._control = (0.0, 0.0, 0.0)  # Throttle, steer and brake, before the lags.
        self._throttle = self._brake = self._wheel_angle_rad = 0.0
        self.set_transform(transform)

    def get_state(self):
        """Return x, y, z, pitch, yaw and roll (in degrees), and the three velocity components."""
        yaw_deg = math.degrees(math.remainder(self.yaw_rad, math.tau))
        return self.x, self.y, self.z, 0.0, yaw_deg, 0.0, *self.get_velocity()

    def set_transform(self, transform):
        (self.x, self.y, self.z), (_, yaw_deg, _) = transform
        self.yaw_rad = math.radians(yaw_deg)

    def get_velocity(self):
        if not self.has_physics:
            return 0.0, 0.0, 0.0
        cos, sin = math.cos(self.yaw_rad), math.sin(self.yaw_rad)
        velocity_x = self.speed_mps * cos - self._lateral_speed_mps * sin
        velocity_y = self.speed_mps * sin + self._lateral_speed_mps * cos
        return velocity_x, velocity_y, self.vertical_speed_mps

    def set_velocity(self, velocity):
        """Set the velocity of the chassis. The engine and the gearbox are unchanged."""
        velocity_x, velocity_y, self.vertical_speed_mps = velocity
        cos, sin = math.cos(self.yaw_rad), math.sin(self.yaw_rad)
        self.speed_mps = velocity_x * cos + velocity_y * sin
        self._lateral_speed_mps = velocity_y * cos - velocity_x * sin

    def apply_control(self, control):
        throttle, steer, brake, hand_brake, reverse, manual_gear_shift, gear = control
        assert 0 <= throttle <= 1 and -1 <= steer <= 1 and 0 <= brake <= 1, control
        assert not (hand_brake or reverse), "the stand-in has no hand brake and no reverse gear"
        self._control = throttle, steer, brake
        self.drivetrain.apply_control(manual_gear_shift, gear)

    def step(self, step_s):
        if not self.has_physics:
            return
        for _ in range(_SUBSTEP_COUNT):
            self._update_actuators(step_s / _SUBSTEP_COUNT)
            self._integrate_motion(step_s / _SUBSTEP_COUNT)

    def _update_actuators(self, step_s):
        parameters = self.parameters
        throttle, steer, brake = self._control
        angle_fraction = interpolate_curve(STEERING_CURVE, _KMH_PER_MPS * self.speed_mps)
        max_angle_rad = math.radians(parameters.max_wheel_angle_deg) * angle_fraction
        self._throttle = _apply_lag(self._throttle, throttle, parameters.throttle_lag_s, step_s)
        self._brake = _apply_lag(self._brake, brake, parameters.brake_lag_s, step_s)
        self._wheel_angle_rad = _apply_lag(
            self._wheel_angle_rad, steer * max_angle_rad, parameters.steer_lag_s, step_s
        )

    def _integrate_motion(self, step_s):
        parameters, speed_mps = self.parameters, self.speed_mps
        next_z = self.z + self.vertical_speed_mps * step_s
        self.is_grounded = self.is_over_road and -_ROAD_THICKNESS_M < next_z <= 0
        drive_mps2 = self.drivetrain.step(self._throttle, speed_mps, self.is_grounded, step_s)
        friction_mps2 = parameters.drag_per_m * speed_mps**2
        curvature_per_m = 0.0
        if self.is_grounded:
            self.z = self.vertical_speed_mps = 0.0
            friction_mps2 += self._brake * parameters.brake_mps2 + parameters.rolling_mps2
            understeer = 1 + parameters.understeer_s2pm2 * speed_mps**2
            curvature_per_m = math.tan(self._wheel_angle_rad) / parameters.wheelbase_m / understeer
            self._lateral_speed_mps = _apply_friction(
                self._lateral_speed_mps, _SLIDING_FRICTION_MPS2 * step_s
            )
        else:
            self.z = next_z
            self.vertical_speed_mps -= _GRAVITY_MPS2 * step_s
        self.speed_mps = _apply_friction(speed_mps + drive_mps2 * step_s, friction_mps2 * step_s)
        forward_m = (speed_mps + self.speed_mps) / 2 * step_s
        self._move_along_arc(forward_m, self._lateral_speed_mps * step_s, curvature_per_m)

    def _move_along_arc(self, forward_m, lateral_m, curvature_per_m):
        """Move the rear axle along an arc. The actor's origin is `origin_offset_m` ahead of it."""
        origin_offset_m = self.parameters.wheelbase_m / 2 - self.parameters.centre_offset_m
        old_yaw_rad = self.yaw_rad
        self.yaw_rad += curvature_per_m * forward_m
        mean_yaw_rad = (old_yaw_rad + self.yaw_rad) / 2
        cos, sin = math.cos(mean_yaw_rad), math.sin(mean_yaw_rad)
        rotation_x_m = origin_offset_m * (math.cos(self.yaw_rad) - math.cos(old_yaw_rad))
        rotation_y_m = origin_offset_m * (math.sin(self.yaw_rad) - math.sin(old_yaw_rad))
        self.x += forward_m * cos - lateral_m * sin + rotation_x_m
        self.y += forward_m * sin + lateral_m * cos + rotation_y_m


def _apply_lag(value, target, time_constant_s, step_s):
    """Return `value` after `step_s` of a first-order lag towards `target`."""
    return value + (target - value) * -math.expm1(-step_s / time_constant_s)


def _apply_friction(speed_mps, loss_mps):
    """Reduce the magnitude of `speed_mps` by `loss_mps`, without a change of sign."""
    return math.copysign(max(abs(speed_mps) - loss_mps, 0.0), speed_mps)
