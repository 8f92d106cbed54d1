"""The `check-carla` command and its test drives, on the stand-in."""

from opencda_marl.jobs.carla_drives import run_collision_check, run_test_drive, run_test_drives
from tests.sim_bridge.backends.helpers import STRAIGHT_PATH, open_on_stand_in
from tests.support import run_script


def test_command_reports_pass_or_fail_and_cleans_up(stand_in):
    result = run_script("check-carla", stand_in.address)
    assert result.returncode == 0, result.stderr
    assert result.stdout.split()[-1] == "PASS"
    for label in ("CARLA 0.9.1", "Path error", "Steps per second"):
        assert label in result.stdout

    stand_in.set_vehicle_parameters(brake_mps2=0.5, max_wheel_angle_deg=10.0)
    result = run_script("check-carla", stand_in.address)
    assert result.returncode == 1
    assert result.stdout.split()[-1] == "FAIL"
    stand_in.assert_cleaned_up()


def test_small_wheel_angle_fails_turns_but_not_straight_drives(stand_in):
    with open_on_stand_in(stand_in) as simulation:
        stand_in.set_vehicle_parameters(max_wheel_angle_deg=15.0)
        drives = {drive.name: drive for drive in run_test_drives(simulation.backend)}
    assert len(drives) == 15
    assert drives["north to south (straight), full speed"].has_passed
    assert not drives["north to west (right), full speed"].has_passed


def test_weak_brake_fails_speed_steps(stand_in):
    with open_on_stand_in(stand_in) as simulation:
        stand_in.set_vehicle_parameters(brake_mps2=0.3)
        drive = run_test_drive(simulation.backend, STRAIGHT_PATH, "speed steps")
    assert drive.has_arrived
    assert drive.speed_error_mps > 1
    assert not drive.has_passed


def test_collision_without_sensor_events_is_detected_only_with_contact_margin(stand_in):
    with open_on_stand_in(stand_in) as simulation:
        result = run_collision_check(simulation.backend)
        assert result.detected_by_sensors
        assert not result.detected_by_overlap

        stand_in.set_faults(drop_collision_events=True)
        result = run_collision_check(simulation.backend)
        assert not result.detected_by_sensors
        assert not result.detected_by_overlap
    with open_on_stand_in(stand_in, {"carla.contact_margin_m": 0.1}) as simulation:
        assert run_collision_check(simulation.backend).detected_by_overlap
