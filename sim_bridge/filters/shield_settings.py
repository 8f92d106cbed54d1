"""The settings of the shield. Importing this module loads no simulator."""

from pydantic import Field

from sim_bridge.settings import Settings

# The bounds on a backend whose vehicles do not follow the bridge's motion model exactly.
DEFAULT_SPEED_ERROR_MPS = 1.5
DEFAULT_PATH_ERROR_M = 0.8


class ShieldSettings(Settings):
    """Bounds on the error with which a vehicle follows its command."""

    speed_error_mps: float | None = Field(
        None,
        ge=0,
        le=5,
        description="Maximum speed by which a vehicle lags behind a change between braking and "
        "throttle; if unset, 0 on SUMO and "
        f"{DEFAULT_SPEED_ERROR_MPS} on CARLA",
    )
    path_error_m: float | None = Field(
        None,
        ge=0,
        le=2,
        description="Maximum deviation of a body along its path, and sideways near a bend; "
        "if unset, 0 on SUMO "
        f"and {DEFAULT_PATH_ERROR_M} on CARLA",
    )
