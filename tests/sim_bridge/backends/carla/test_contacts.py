"""Contacts from collision sensors: through the real client, and with scripted event timing."""

from types import SimpleNamespace

import numpy as np
import pytest

from sim_bridge.backends.base import Motion
from sim_bridge.backends.carla import contacts
from sim_bridge.backends.carla.contacts import ContactTracker
from sim_bridge.backends.carla.sensors import CollisionSensors
from sim_bridge.vehicles import LEARNING, SIMULATOR, Status
from tests.sim_bridge.backends.helpers import CROSSING_TRIPS, open_on_stand_in
from tests.support import make_vehicles, run_trips

STEPS_PER_DECISION = 8
RETENTION_TICKS = 200
GOAL_M = 200.0
FIRST_FRAME = 5000
FIRST_ACTOR_ID = 70
SENSOR_ID = 99


@pytest.mark.parametrize("backend_name", ["carla", "cosim"])
def test_bounce_is_a_collision_of_both_vehicles(stand_in, backend_name, monkeypatch):
    monkeypatch.setattr(contacts, "EVENT_TIMEOUT_S", 0.5)
    stand_in.set_faults(rigid_gap_m=0.3)
    with open_on_stand_in(stand_in, backend_name=backend_name) as simulation:
        immediate = run_trips(simulation, *CROSSING_TRIPS)
        stand_in.set_faults(collision_latency_s=0.1)
        within_timeout = run_trips(simulation, *CROSSING_TRIPS)
        monkeypatch.setattr(contacts, "EVENT_TIMEOUT_S", 0.0)
        stand_in.set_faults(collision_latency_s=0.0, collision_delay=20)
        after_decision = run_trips(simulation, *CROSSING_TRIPS)
    records = immediate, within_timeout, after_decision
    for record in records:
        assert record.outcome.tolist() == [Status.COLLISION] * 2
        assert record.events["collisions_sensed"] == 2
        assert record.events["contacts_without_collision"] == 0
    assert not immediate.off_road.any()
    assert within_timeout.finished_s.tolist() == [immediate.finished_s[0]] * 2
    assert [record.events["late_collisions"] for record in records] == [0, 0, 2]


def test_contact_margin_detects_bounce_without_sensor_events(stand_in):
    stand_in.set_faults(drop_collision_events=True)
    with open_on_stand_in(stand_in, {"carla.contact_margin_m": 0.1}) as simulation:
        record = run_trips(simulation, *CROSSING_TRIPS)
    assert record.outcome.tolist() == [Status.COLLISION] * 2
    assert record.events["collisions_sensed"] == 0
    assert record.events["collisions_not_sensed"] == 2


class FakeSensor:
    id = SENSOR_ID
    callback = None

    def listen(self, callback):
        self.callback = callback

    def is_listening(self):
        return True

    def stop(self):
        """Keep `callback`, since the real client can still call it after `stop`."""


class ScriptedEpisode:
    """Drives a `ContactTracker` without a server, for two distant vehicles that enter at step 16.

    Only vehicle 0 has a sensor. `deadline_step` and `other_controller` apply to vehicle 1.
    """

    def __init__(self, deadline_step=1000, other_controller=LEARNING):
        self.step = 16
        self.sensors = CollisionSensors(RETENTION_TICKS)
        self.tracker = ContactTracker(self.sensors, np.array([GOAL_M]), (4.8, 1.9))
        self.vehicles = make_vehicles((0, 0.0, 0.0), (0, 0.0, 0.0))
        self.vehicles["entered_step"] = self.step
        self.vehicles["deadline_step"] = 1000, deadline_step
        self.vehicles["controller"][1] = other_controller
        self.tracker.add_vehicles(self.vehicles)
        self.sensors.register_vehicles([FIRST_ACTOR_ID, FIRST_ACTOR_ID + 1], [0, 1])
        self._sensor = FakeSensor()
        self.sensors.register_sensor(FIRST_ACTOR_ID, self._sensor)

    def send_event(self, step, type_id="vehicle.audi.tt"):
        """Send vehicle 0's event for a contact at `step` with an actor of `type_id`."""
        other_actor = SimpleNamespace(id=FIRST_ACTOR_ID + 1, type_id=type_id)
        self._sensor.callback(SimpleNamespace(frame=FIRST_FRAME + step, other_actor=other_actor))

    def run_decision(self, arrival_steps=(np.inf, np.inf)):
        """Run one decision, and return its contacts as [step within the decision, row] pairs."""
        steps = self.step + 1 + np.arange(STEPS_PER_DECISION)
        for step in steps.tolist():
            self.sensors.record_tick(FIRST_FRAME + step)
        self.step += STEPS_PER_DECISION
        poses = np.tile([[0.0, 0.0, 0.0], [50.0, 0.0, 0.0]], (STEPS_PER_DECISION, 1, 1))
        distances_m = GOAL_M * (steps[:, None] >= arrival_steps)
        speeds_mps = np.zeros(distances_m.shape)
        off_road = np.zeros(distances_m.shape, dtype=bool)
        motion = Motion(poses, distances_m, speeds_mps, self.vehicles["path"], off_road)
        return self.tracker.attach_contacts(self.vehicles, motion).contacts.tolist()

    def record_outcomes(self, statuses, finished_steps):
        self.vehicles["status"] = statuses
        self.vehicles["finished_step"] = finished_steps
        self.tracker.record_outcomes(self.vehicles)


def test_first_vehicle_contact_marks_both_vehicles():
    episode = ScriptedEpisode()
    episode.send_event(17, "static.road")
    episode.send_event(19)
    episode.send_event(20)
    assert episode.run_decision() == [[2, 0], [2, 1]]
    episode.record_outcomes(Status.COLLISION, 19)
    counts, late_steps = episode.tracker.finish_episode()
    assert counts["collisions_sensed"] == 2
    assert late_steps == {}


def test_event_after_its_decision_is_reported_at_first_step_of_next_decision():
    episode = ScriptedEpisode()
    assert episode.run_decision() == []
    episode.send_event(22)
    assert episode.run_decision() == [[0, 0], [0, 1]]
    episode.record_outcomes(Status.COLLISION, 25)
    _, late_steps = episode.tracker.finish_episode()
    assert late_steps == {0: 22, 1: 22}


@pytest.mark.parametrize("is_restarted", [False, True])
def test_event_after_arrival_and_timeout_is_a_late_collision(is_restarted):
    episode = ScriptedEpisode(deadline_step=22)
    episode.run_decision(arrival_steps=(23, np.inf))
    episode.record_outcomes([Status.SUCCESS, Status.TIMEOUT], [23, 22])
    episode.send_event(22)
    if is_restarted:
        episode.sensors.stop_all_sensors()
        episode.sensors.record_tick(frame=1)
    counts, late_steps = episode.tracker.finish_episode()
    assert counts["late_collisions"] == 2
    assert late_steps == {0: 22, 1: 22}


@pytest.mark.parametrize(
    ("options", "arrival_steps"),
    [
        ({}, (np.inf, 19)),
        ({"deadline_step": 19}, (np.inf, np.inf)),
        ({"other_controller": SIMULATOR}, (20, np.inf)),
    ],
    ids=["arrived", "timed out", "removed from SUMO"],
)
def test_contact_with_finished_vehicle_is_not_a_collision(options, arrival_steps):
    episode = ScriptedEpisode(**options)
    episode.send_event(20)
    assert episode.run_decision(arrival_steps) == []
    counts, late_steps = episode.tracker.finish_episode()
    assert counts["contacts_without_collision"] == 2
    assert late_steps == {}


def test_sensor_is_stopped_and_ignored_after_retention_period():
    episode = ScriptedEpisode()
    episode.sensors.schedule_expiry([FIRST_ACTOR_ID])
    for _ in range(RETENTION_TICKS // STEPS_PER_DECISION):
        episode.run_decision()
    assert episode.sensors.stop_expired_sensors(expire_all=False) == []
    episode.run_decision()
    assert episode.sensors.stop_expired_sensors(expire_all=False) == [SENSOR_ID]
    episode.send_event(20)
    assert episode.sensors.pop_events() == []
