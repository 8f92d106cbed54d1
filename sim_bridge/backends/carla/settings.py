"""Settings of the `carla` and `cosim` backends. Importing this module loads no simulator."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from sim_bridge.settings import NonNegative, Positive, Settings

# These keys configure the connection and do not affect the simulation, so runs do not store them.
CONNECTION_KEYS = {"servers", "take_over", "timeout_s", "load_timeout_s", "reconnect_s"}


def split_address(address: str) -> tuple[str, int]:
    """Return the lower-case host and the port of a `HOST:PORT` address."""
    match = re.fullmatch(r"([\w.-]+):([0-9]{1,5})", address.strip())
    if not match or not 0 < int(match[2]) < 65536:
        raise ValueError(f"'{address}' is not HOST:PORT, such as localhost:2000")
    return match[1].lower(), int(match[2])


def parse_server_addresses(value: Any) -> list[str]:
    """Return the addresses in `value`, a list or a comma-separated string. Reject duplicates."""
    items = value.split(",") if isinstance(value, str) else value
    if not isinstance(items, list):
        raise ValueError(f"should be HOST:PORT or a list of them, not {value!r}")
    addresses = [str(item).strip() for item in items]
    endpoints = [split_address(address) for address in addresses]
    for index, endpoint in enumerate(endpoints):
        if endpoint in endpoints[:index]:
            raise ValueError(
                f"the server {addresses[index]} is named twice; each worker needs its own server"
            )
    return addresses


class VehicleControllerSettings(Settings):
    """Gains of the speed controller and the steering controller."""

    throttle_mps2: Positive = Field(4.0, description="Expected acceleration at full throttle")
    brake_mps2: Positive = Field(8.0, description="Expected deceleration at full brake")
    speed_gain: NonNegative = Field(
        2.0, description="Requested acceleration in m/s² per m/s of speed error"
    )
    accel_gain: NonNegative = Field(1.0, description="Proportional gain on the acceleration error")
    integral_gain: NonNegative = Field(
        1.5, description="Integral gain on the acceleration error, per second"
    )
    steering_gain: NonNegative = Field(
        3.0, description="Rate at which steering reduces the lateral offset, per second"
    )
    preview_s: NonNegative = Field(0.04, description="Look-ahead time for the path's heading")


class CarlaSettings(Settings):
    servers: Annotated[list[str], BeforeValidator(parse_server_addresses)] = Field(
        [], max_length=256, description="`HOST:PORT` of each server; set by `--carla`"
    )
    take_over: bool = Field(
        False, description="Use a server even if it has vehicles or is in synchronous mode"
    )
    timeout_s: float = Field(10.0, ge=0.1, le=3600, description="Timeout of a call to the server")
    load_timeout_s: float = Field(180.0, ge=1, le=3600, description="Timeout for loading the map")
    reconnect_s: float = Field(
        120.0, ge=0, le=86_400, description="Timeout for reconnecting after a server failure"
    )
    blueprint: str = Field("vehicle.lincoln.mkz_2020", description="Id of CARLA's vehicle model")
    step_s: float = Field(
        0.05, ge=0.01, le=0.1, description="Simulation step; replaces `scenario.time.step_s`"
    )
    off_path_m: Positive = Field(
        2.0, description="Distance from its path beyond which a vehicle counts as off the road"
    )
    contact_margin_m: float = Field(
        0.0, ge=0, le=0.5, description="Margin added to each side of a vehicle's bounding box"
    )
    pilot: VehicleControllerSettings = VehicleControllerSettings()
