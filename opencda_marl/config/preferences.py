"""The two blocks that assign preferences: `MARL.preference` and `agents.preference`.

A preference is a list with one weight per objective. Its weights are non-negative and sum to 1.
"""

from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from opencda_marl.api.preferences import PREFERENCE_REGIMES, PREFERENCE_TABLES
from opencda_marl.config.learners import OBJECTIVE_COUNT_DESCRIPTION
from sim_bridge.settings import SUM_TOLERANCE, Settings


def _check_on_simplex(weights: list[float]) -> list[float]:
    if min(weights, default=-1) < 0 or abs(sum(weights) - 1) > SUM_TOLERANCE:
        raise ValueError(
            f"the preference {weights} is off the simplex: weights must be non-negative and sum "
            f"to 1, and these sum to {sum(weights):.9g}"
        )
    return weights


def _wrap_single_preference(value: object) -> object:
    """Convert one preference, such as `[0.6, 0.4]`, to a list of one preference."""
    is_single = isinstance(value, list) and value and not isinstance(value[0], list)
    return [value] if is_single else value


Preference = Annotated[list[float], AfterValidator(_check_on_simplex)]


class DirectionTable(Settings):
    north: Preference = Field(description="Preference of vehicles that enter from the north")
    east: Preference = Field(description="Preference of vehicles that enter from the east")
    south: Preference = Field(description="Preference of vehicles that enter from the south")
    west: Preference = Field(description="Preference of vehicles that enter from the west")


class DirectionPreferenceSettings(Settings):
    """The block `MARL.preference`: one preference per entry direction."""

    profile: str = Field(
        "balanced", description="Name of a registered table of preferences by entry direction"
    )
    table: DirectionTable | None = Field(
        None, description="Explicit preferences by entry direction; overrides `profile`"
    )
    assignment: Literal["entry_direction"] = Field(
        "entry_direction",
        description="What selects a vehicle's row of the table; only `entry_direction` exists",
    )
    injection: Literal["state_augmentation", "none"] = Field(
        "state_augmentation",
        description="Whether a vehicle's preference is appended to the state that it observes",
    )
    dim: int | None = Field(None, ge=1, description=OBJECTIVE_COUNT_DESCRIPTION)

    def get_preferences_by_direction(self, objective_count: int) -> dict[str, list[float]]:
        if self.table:
            return self.table.model_dump()
        return PREFERENCE_TABLES[self.profile](objective_count)


class VehiclePreferenceSettings(Settings):
    """The block `agents.preference`: one preference per vehicle, whatever its direction."""

    regime: Literal["aligned", "conflicting", "dirichlet"] | None = Field(
        None,
        description="Overrides `MARL.preference` with per-vehicle preferences that are equal, "
        "alternately opposed, or random",
    )
    weights: Annotated[list[Preference] | None, BeforeValidator(_wrap_single_preference)] = Field(
        None,
        min_length=1,
        description="One preference for all vehicles, or a list that is assigned cyclically in "
        "schedule order; overrides `regime`",
    )
    concentration: float = Field(
        1.0,
        ge=1e-3,
        description="Concentration of the regime `dirichlet`; 1 is uniform over all preferences",
    )

    def get_preference_cycle(self, objective_count: int) -> list[list[float]] | None:
        """Return the preferences to assign cyclically, or None if they are drawn or unset."""
        if self.weights:
            return self.weights
        if self.regime in PREFERENCE_REGIMES:
            return PREFERENCE_REGIMES[self.regime](objective_count)
        return None
