"""The settings of the driver `scheduler`. Importing this module loads no simulator."""

from pydantic import Field

from sim_bridge.settings import Count, Settings


class SchedulerSettings(Settings):
    """The budget of the search over passing orders."""

    search_steps: Count = Field(
        100,
        ge=0,
        le=100_000,
        description="Changes of the order that are tried for each new vehicle",
    )
