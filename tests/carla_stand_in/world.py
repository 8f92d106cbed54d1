"""The stand-in's simulation state: actors, road and injected faults."""

import secrets
import time
from dataclasses import dataclass

import carla

from tests.carla_stand_in import protocol
from tests.carla_stand_in.collisions import is_in_contact, resolve_contacts
from tests.carla_stand_in.physics import Vehicle, VehicleParameters

SPECTATOR_ID = 1

_BLOCKED_SPAWN_ERROR = "Spawn failed because of collision at spawn position"
_MIN_SPAWN_HEIGHT_M = 0.1
_ROAD_CHECK_INTERVAL_FRAMES = 4
_CAR_SEMANTIC_TAG = b"\x0e"


@dataclass
class Faults:
    version: str = ""  # The version to report. If empty, that of the installed client.
    rejected_spawn_count: int = 0  # Reject this many of the next vehicle spawns.
    reject_sensors: bool = False
    collision_delay: int = 0  # Frames between a contact and its event.
    collision_latency_s: float = 0.0  # Wall-clock time, added to `collision_delay`.
    drop_collision_events: bool = False
    exit_after_ticks: int = 0  # The process exits at this many ticks from now; 0 for never.
    no_road: bool = False  # Every vehicle falls.
    mesh_delay_s: float = 0.0  # Wall-clock time from a map load until the road is solid.
    stalled_load_count: int = 0  # This many loads wait until another server replaces the map file.
    rigid_gap_m: float = 0.02  # Vehicles bounce at this distance, so rectangles never overlap.
    # Delay a tick until new sensors have connected. A real server does not, and loses their events.
    wait_for_subscribers: bool = True


@dataclass
class Actor:
    id: int
    description: list  # The blueprint's uid, its id and its attributes.
    vehicle: Vehicle | None = None
    parent_id: int = 0
    stream_token: bytes = b""  # Empty unless the actor is a sensor.

    def get_state(self):
        return self.vehicle.get_state() if self.vehicle else [0.0] * 9

    def get_bounding_box(self):
        parameters = self.vehicle.parameters if self.vehicle else VehicleParameters()
        centre = [parameters.centre_offset_m, 0, 0.75]
        extent = [parameters.length_m / 2, parameters.width_m / 2, 0.75]
        return [centre, extent, [0, 0, 0]]

    def to_message(self):
        box = self.get_bounding_box()
        return [
            self.id,
            self.parent_id,
            self.description,
            box,
            _CAR_SEMANTIC_TAG,
            self.stream_token,
        ]


_ROAD_ACTOR = Actor(0, [0, "static.road", []])


class World:
    def __init__(self, stream_port):
        self.vehicle_parameters = VehicleParameters()
        self.faults = Faults()
        self.frame = 0
        self.time_s = 0.0
        self.last_actor_id = SPECTATOR_ID
        self.spectator_transform = None
        self._stream_port = stream_port
        self.load_map(None, 0.0)

    def load_map(self, opendrive, additional_width_m):
        """Start a new episode. If `opendrive` is None, the whole plane is road."""
        self.episode_id = secrets.randbits(63)
        self.actors = {SPECTATOR_ID: Actor(SPECTATOR_ID, [0, "spectator", []])}
        self._map = carla.Map("OpenDriveMap", opendrive) if opendrive else None
        self._additional_width_m = additional_width_m
        self._pending_events = []  # (delivery frame, sensor id, message)
        self._mesh_ready_time = time.monotonic() + self.faults.mesh_delay_s

    def get_vehicle_actors(self):
        return [actor for actor in self.actors.values() if actor.vehicle]

    def execute_command(self, command, future_actor_id=0):
        """Execute one batch command. In a spawn's follow-up, actor id 0 is `future_actor_id`."""
        ((command_type, fields),) = command
        if command_type == protocol.SPAWN_ACTOR:
            description, transform, optional_parent_id, *_, follow_ups = fields
            return self._spawn_actor(description, transform, optional_parent_id, follow_ups)
        actor = self.actors.get(fields[0] or future_actor_id)
        if actor is None:
            return protocol.pack_error("actor not found")
        match command_type:
            case protocol.DESTROY_ACTOR:
                del self.actors[actor.id]
            case protocol.APPLY_VEHICLE_CONTROL:
                actor.vehicle.apply_control(fields[1])
            case protocol.SET_SIMULATE_PHYSICS:
                actor.vehicle.has_physics = fields[1]
            case protocol.APPLY_TRANSFORM:
                actor.vehicle.set_transform(fields[1])
            case protocol.APPLY_TARGET_VELOCITY:
                actor.vehicle.set_velocity(fields[1])
            case _:
                raise ValueError(f"the stand-in does not support command type {command_type}")
        return protocol.pack_result(actor.id)

    def step(self, step_s):
        """Simulate one frame, and return the collision events to send, as (sensor id, message)."""
        self.frame += 1
        self.time_s += step_s
        actors = self.get_vehicle_actors()
        for actor in actors:
            vehicle = actor.vehicle
            if (self.frame + actor.id) % _ROAD_CHECK_INTERVAL_FRAMES == 0:
                vehicle.is_over_road = self._is_over_road(vehicle)
            was_grounded = vehicle.is_grounded
            vehicle.step(step_s)
            if vehicle.is_grounded and not was_grounded:
                self._enqueue_collision_event(actor, _ROAD_ACTOR)
        for i, j in resolve_contacts([actor.vehicle for actor in actors], self.faults.rigid_gap_m):
            self._enqueue_collision_event(actors[i], actors[j])
            self._enqueue_collision_event(actors[j], actors[i])
        due_events = [event[1:] for event in self._pending_events if event[0] <= self.frame]
        self._pending_events = [event for event in self._pending_events if event[0] > self.frame]
        return due_events

    def _spawn_actor(self, description, transform, optional_parent_id, follow_ups):
        actor = Actor(self.last_actor_id + 1, description)
        if description[1].startswith("sensor."):
            if self.faults.reject_sensors:
                return protocol.pack_error("Unknown error while trying to spawn actor")
            _, actor.parent_id = optional_parent_id
            actor.stream_token = protocol.pack_token(actor.id, self._stream_port)
        else:
            actor.vehicle = Vehicle(self.vehicle_parameters, transform)
            if self.faults.rejected_spawn_count:
                self.faults.rejected_spawn_count -= 1
                return protocol.pack_error(_BLOCKED_SPAWN_ERROR)
            if self._is_spawn_blocked(actor.vehicle):
                return protocol.pack_error(_BLOCKED_SPAWN_ERROR)
        self.actors[actor.id] = actor
        self.last_actor_id = actor.id
        for follow_up in follow_ups:
            self.execute_command(follow_up, actor.id)
        return protocol.pack_result(actor.id)

    def _is_spawn_blocked(self, vehicle):
        return vehicle.z < _MIN_SPAWN_HEIGHT_M or any(
            is_in_contact(vehicle, other.vehicle) for other in self.get_vehicle_actors()
        )

    def _is_over_road(self, vehicle):
        if self._map is None:
            return True
        if self.faults.no_road or time.monotonic() < self._mesh_ready_time:
            return False
        location = carla.Location(vehicle.x, vehicle.y, 0.0)
        waypoint = self._map.get_waypoint(location)
        max_distance_m = waypoint.lane_width / 2 + self._additional_width_m
        return waypoint.transform.location.distance(location) < max_distance_m

    def _enqueue_collision_event(self, actor, other_actor):
        """Queue an event for each sensor that is attached to `actor`."""
        if self.faults.drop_collision_events:
            return
        message = protocol.pack_collision_event(self, actor, other_actor)
        delivery_frame = self.frame + self.faults.collision_delay
        for sensor in self.actors.values():
            if sensor.parent_id == actor.id:
                self._pending_events.append((delivery_frame, sensor.id, message))
