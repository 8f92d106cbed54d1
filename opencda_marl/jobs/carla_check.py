"""The `check-carla` job: runs the test drives on a server, and prints the results."""

import math
from functools import partial
from typing import Any

import numpy as np
from rich import box
from rich.table import Table

from opencda_marl.config.loader import load_profile_dict
from opencda_marl.config.schema import Profile
from opencda_marl.display import Display
from opencda_marl.jobs.carla_drives import (
    MAX_PATH_ERROR_M,
    MAX_SPEED_ERROR_MPS,
    CollisionCheckResult,
    DriveResult,
    run_collision_check,
    run_test_drives,
)
from opencda_marl.parallel.pool import WorkerPool
from opencda_marl.parallel.stop_signals import StopSignalHandler
from sim_bridge.backends.carla.backend import CarlaBackend
from sim_bridge.errors import RunError
from sim_bridge.traffic.scenario import load_scenario

_DETECTION_LABELS = {True: "detected", False: "missed"}


class CarlaCheckWorker:
    """Holds the backend in a worker process, because CARLA's client can abort its process."""

    def __init__(self, profile_data: dict[str, Any]) -> None:
        profile = load_profile_dict(profile_data)
        roads = load_scenario(profile.scenario).roads
        self._backend = CarlaBackend(
            roads, gui=False, settings=profile.carla, address=profile.carla.servers[0]
        )

    def get_metadata(self) -> dict[str, Any]:
        return self._backend.get_metadata()

    def run_checks(self) -> tuple[list[DriveResult], CollisionCheckResult]:
        return list(run_test_drives(self._backend)), run_collision_check(self._backend)

    def close(self) -> None:
        self._backend.close()


def check_server(profile: Profile, display: Display) -> None:
    """Check the first of `profile.carla.servers`, and raise RunError if it fails."""
    create_worker = partial(CarlaCheckWorker, profile.to_dict())
    with (
        StopSignalHandler() as stop_handler,
        WorkerPool([create_worker], stop_handler.raise_if_signalled) as pool,
    ):
        metadata = pool.run_call(0, CarlaCheckWorker.get_metadata)
        display.print_message(f"Server: {profile.carla.servers[0]}, CARLA {metadata['carla']}")
        display.print_message(
            f"Vehicle: {metadata['blueprint']}, {metadata['length_m']} x {metadata['width_m']} m"
        )
        drives, collision_check = pool.run_call(0, CarlaCheckWorker.run_checks)
    display.print_tables(_build_drive_table(drives))
    for line in _format_summary(drives, collision_check):
        display.print_message(line)
    failures = _list_failures(drives, collision_check)
    display.print_message("FAIL" if failures else "PASS")
    if failures:
        raise RunError("\n".join(failures))


def _build_drive_table(drives: list[DriveResult]) -> Table:
    table = Table("Errors of each drive", box=box.SIMPLE_HEAD)
    for heading in ("Path (m)", "Speed (m/s)", ""):
        table.add_column(heading, justify="right")
    for drive in drives:
        speed_error = "-" if math.isnan(drive.speed_error_mps) else f"{drive.speed_error_mps:.2f}"
        status = "pass" if drive.has_passed else "fail"
        if not drive.has_arrived:
            status = "did not arrive"
        table.add_row(drive.name, f"{drive.path_error_m:.2f}", speed_error, status)
    return table


def _format_summary(drives: list[DriveResult], collision_check: CollisionCheckResult) -> list[str]:
    path_error_m = max(drive.path_error_m for drive in drives)
    speed_error_mps = np.fmax.reduce([drive.speed_error_mps for drive in drives])
    step_count = sum(drive.step_count for drive in drives)
    wall_time_s = sum(drive.wall_time_s for drive in drives)
    overlap_label = _DETECTION_LABELS[collision_check.detected_by_overlap]
    sensor_label = _DETECTION_LABELS[collision_check.detected_by_sensors]
    return [
        f"Path error: at most {path_error_m:.2f} m (limit {MAX_PATH_ERROR_M})",
        f"Speed error once settled: at most {speed_error_mps:.2f} m/s "
        f"(limit {MAX_SPEED_ERROR_MPS})",
        f"Steps per second: {step_count / wall_time_s:,.0f}, with one vehicle",
        f"Test collision: {overlap_label} by the overlap test, {sensor_label} by the sensors",
    ]


def _list_failures(drives: list[DriveResult], collision_check: CollisionCheckResult) -> list[str]:
    failures = []
    if failed_count := sum(not drive.has_passed for drive in drives):
        failures.append(
            f"{failed_count} of {len(drives)} drives failed; tune the controller with the "
            f"carla.pilot settings, or select another vehicle with carla.blueprint"
        )
    if not (collision_check.detected_by_overlap or collision_check.detected_by_sensors):
        failures.append(
            "the test collision was not detected; increase carla.contact_margin_m until it is"
        )
    return failures
