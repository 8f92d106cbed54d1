"""The settings of a scenario, and the base class of all settings. Imports no simulator."""

import math
from itertools import pairwise
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    field_serializer,
    model_serializer,
    model_validator,
)
from typing_extensions import Self

SUM_TOLERANCE = 1e-6
MAX_DEMAND_VPH = 50_000
# Keys that format version 1 lacks. Omitting them keeps the hashes of its stored profiles valid.
OMITTED_WHEN_UNSET = frozenset({"driving_side", "count_site", "count_date"})
SIGNAL_CONTROLS = ("fixed_signal", "actuated_signal", "max_pressure_signal")

_PERMISSIVE_DEFAULTS: dict[str, Any] = {
    "layout": "opposites",
    "green_s": 7,
    "min_green_s": 5,
    "max_green_s": 8,
    "yellow_s": 4,
    "all_red_s": 0,
}
_MIN_APPROACH_LENGTH_M = 10
_MIN_ARM_ANGLE_DEG = 30


def _convert_integral_float(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _wrap_string_in_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _convert_number_to_string(value: object) -> object:
    return str(value) if type(value) in (int, float) else value


Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
DrivingSide = Literal["right", "left"]
# An integer that may be written as a float, such as 2e6.
Count = Annotated[int, BeforeValidator(_convert_integral_float)]


class Settings(BaseModel):
    """The base of every settings block: immutable, with no unknown keys and no type coercion."""

    model_config = ConfigDict(
        extra="forbid",
        strict=True,
        frozen=True,
        allow_inf_nan=False,
        defer_build=True,
    )


class RoadSettings(Settings):
    """A generated network: straight two-way arms that meet in one junction."""

    arm_bearings_deg: list[Annotated[float, Field(ge=0, lt=360)]] = Field(
        min_length=3, max_length=8, description="Bearing of each arm, clockwise from north"
    )
    arm_length_m: float = Field(
        gt=0, le=1000, description="Distance from the junction's centre to the end of an arm"
    )
    lanes: int = Field(ge=1, le=6, description="Number of lanes in each direction")
    lane_width_m: float = Field(ge=2, le=10, description="Width of a lane")
    junction_size_m: Positive = Field(description="Side length of the square junction area")
    speed_limit_mps: float = Field(ge=1, le=50, description="Speed limit")
    roundabout_radius_m: float | None = Field(
        None,
        ge=10,
        le=200,
        description="If set, the arms meet a single-lane roundabout of this radius, each in a "
        "junction area",
    )

    @property
    def corner_radius_m(self) -> float:
        return self.junction_size_m / 2 - self.lanes * self.lane_width_m

    @model_validator(mode="after")
    def _validate_geometry(self) -> Self:
        if self.corner_radius_m <= 0:
            raise ValueError(
                f"junction_size_m is {self.junction_size_m:g}, and must exceed the road's width "
                f"of {2 * self.lanes * self.lane_width_m:g} m (2 x lanes x lane_width_m)"
            )
        junction_edge_m = (self.roundabout_radius_m or 0) + self.junction_size_m / 2
        min_arm_length_m = junction_edge_m + _MIN_APPROACH_LENGTH_M
        if self.arm_length_m < min_arm_length_m:
            raise ValueError(
                f"arm_length_m is {self.arm_length_m:g}, and must be at least "
                f"{min_arm_length_m:g} to extend {_MIN_APPROACH_LENGTH_M} m beyond the junction"
            )
        bearings_deg = sorted(self.arm_bearings_deg)
        for first_deg, second_deg in pairwise([*bearings_deg, bearings_deg[0]]):
            if (second_deg - first_deg) % 360 < _MIN_ARM_ANGLE_DEG:
                raise ValueError(
                    f"arm_bearings_deg must be at least {_MIN_ARM_ANGLE_DEG} degrees apart, but "
                    f"contains {first_deg:g} and {second_deg:g}"
                )
        return self


class TurnShares(Settings):
    """The fractions in which each arm's generated traffic is divided among the turns."""

    right: Fraction = Field(0.25, description="Fraction of an arm's traffic that turns right")
    straight: Fraction = Field(0.5, description="Fraction of an arm's traffic that goes straight")
    left: Fraction = Field(0.25, description="Fraction of an arm's traffic that turns left")

    @model_validator(mode="after")
    def _validate_sum(self) -> Self:
        total = self.right + self.straight + self.left
        if abs(total - 1) > SUM_TOLERANCE:
            raise ValueError(f"right, straight and left must add up to 1, not {total:g}")
        return self


class VehicleSettings(Settings):
    """The default vehicle type, and the cornering and insertion limits of all types."""

    length_m: float = Field(4.8, ge=1, le=18, description="Length of the default vehicle")
    width_m: float = Field(1.9, ge=0.5, le=4, description="Width of the default vehicle")
    accel_mps2: float = Field(2.6, ge=0.1, le=20, description="Maximum acceleration")
    decel_mps2: float = Field(4.5, ge=0.1, le=20, description="Maximum deceleration")
    lateral_accel_mps2: float = Field(
        5.5, ge=0.1, description="Maximum lateral acceleration, which limits the speed in bends"
    )
    entry_speed_mps: NonNegative = Field(10.0, description="Maximum speed on entering the road")
    entry_gap_m: Positive = Field(
        2.5, description="Minimum gap to the vehicle ahead on entering the road"
    )


class TimeSettings(Settings):
    """The durations of a simulator step, a decision, an episode and a trip."""

    step_s: float = Field(0.1, ge=0.01, le=0.2, description="Duration of a simulator step")
    decision_s: float = Field(
        0.4, gt=0, le=5, description="Interval between decisions; a multiple of `step_s`"
    )
    arrivals_s: float = Field(
        120.0, ge=1, le=86_400, description="Duration for which vehicles arrive in an episode"
    )
    timeout_s: float = Field(
        60.0, ge=1, le=3600, description="Time limit of a trip, from its scheduled departure"
    )
    usual_trip_s: Positive = Field(
        20.0, description="If a trip's free-flow time exceeds this, its timeout grows in proportion"
    )

    @property
    def steps_per_decision(self) -> int:
        return round(self.decision_s / self.step_s)

    @model_validator(mode="after")
    def _validate_step_multiples(self) -> Self:
        if not math.isclose(self.step_s * 1000, round(self.step_s * 1000)):
            raise ValueError(f"step_s must be a whole number of milliseconds, not {self.step_s} s")
        if not math.isclose(self.decision_s, self.steps_per_decision * self.step_s):
            raise ValueError(
                f"decision_s must be a whole multiple of step_s ({self.step_s}), not "
                f"{self.decision_s}"
            )
        return self


class SignalSettings(Settings):
    """The plan of a traffic signal. An unset value is computed from the roads and the demand."""

    left_turns: Literal["protected", "permissive"] = Field(
        "protected",
        description="Whether left turns have a conflict-free green, or yield to oncoming traffic",
    )
    layout: Literal["opposites", "incoming"] | None = Field(
        None, description="Whether opposite arms get green together, or one arm at a time"
    )
    green_s: int | None = Field(
        None, ge=1, le=600, description="Green time of a fixed-time signal; Webster's if unset"
    )
    min_green_s: int = Field(5, ge=5, le=600, description="Minimum green time")
    max_green_s: int | None = Field(
        None, ge=1, le=600, description="Maximum green time of an actuated or max-pressure signal"
    )
    max_cycle_s: int | None = Field(
        None, ge=20, le=600, description="Limit of Webster's cycle; from the timeout if unset"
    )
    yellow_s: int | None = Field(
        None, ge=1, le=60, description="Yellow time; computed from the speed limit if unset"
    )
    all_red_s: int | None = Field(
        None, ge=0, le=60, description="All-red time after each yellow; computed if unset"
    )
    use_network_programme: bool = Field(
        True, description="Whether a signal programme in `scenario.network` takes precedence"
    )

    def fill_permissive_defaults(self) -> "SignalSettings":
        """Return a copy without unset values, for `left_turns: permissive`, which computes none."""
        return self.model_copy(update=_PERMISSIVE_DEFAULTS | self.model_dump(exclude_none=True))

    @model_validator(mode="after")
    def _validate_green_range(self) -> Self:
        settings = self.fill_permissive_defaults() if self.left_turns == "permissive" else self
        if settings.max_green_s and self.min_green_s > settings.max_green_s:
            raise ValueError(
                f"min_green_s ({self.min_green_s}) must not exceed max_green_s "
                f"({settings.max_green_s})"
            )
        return self


# The defaults of format version 1, which had only permissive plans.
_VERSION_1_SIGNAL = SignalSettings.model_construct(left_turns="permissive", **_PERMISSIVE_DEFAULTS)


class JunctionSettings(Settings):
    """The roads and the demand of one junction."""

    name: str = Field("intersection", description="A built-in scenario's name, or a scenario file")
    roads: RoadSettings | None = None
    network: str | None = Field(
        None, description="A `.net.xml`, `.sumocfg`, `.xodr` or `.osm` file, instead of `roads`"
    )
    junction: Annotated[str | None, BeforeValidator(_convert_number_to_string)] = Field(
        None, description="Id of a node of the junction to simulate, if `network` has several"
    )
    driving_side: DrivingSide | None = Field(
        None, description="Driving side of an `.osm` or `.xodr` network that does not state one"
    )
    routes: Annotated[list[str] | None, BeforeValidator(_wrap_string_in_list)] = Field(
        None, description="SUMO route files, or a CSV of turning counts, instead of `demand_vph`"
    )
    count_site: Annotated[str | None, BeforeValidator(_convert_number_to_string)] = Field(
        None, description="The site to read, if a count sheet has several"
    )
    count_date: Annotated[str | None, BeforeValidator(_convert_number_to_string)] = Field(
        None, description="The date to read, if a count sheet has several"
    )
    demand_vph: float | None = Field(
        None,
        ge=1,
        le=MAX_DEMAND_VPH,
        description="Total arrival rate in vehicles per hour; 300 per entry lane if unset",
    )
    turn_shares: TurnShares = TurnShares()
    arm_shares: dict[str, Fraction] = Field(
        {},
        description="Fraction of `demand_vph` by arm name; proportional to entry lanes if unset",
    )
    demand_shape: list[NonNegative] = Field(
        [1.0],
        min_length=1,
        max_length=1000,
        description="Relative arrival rates in equal intervals of an episode",
    )

    @model_serializer(mode="wrap")
    def _serialise_without_unset_keys(
        self, serialise: SerializerFunctionWrapHandler
    ) -> dict[str, Any]:
        return {
            key: value
            for key, value in serialise(self).items()
            if value is not None or key not in OMITTED_WHEN_UNSET
        }

    @model_validator(mode="after")
    def _validate_roads_and_demand(self) -> Self:
        # Only the subclass `ScenarioSettings` has `mix`.
        set_keys = [key for key in ("roads", "network", "mix") if getattr(self, key, None)]
        if len(set_keys) != 1:
            raise ValueError(
                f"needs one of roads, network and mix, and has {' and '.join(set_keys) or 'none'}"
            )
        if self.routes and self.demand_vph:
            raise ValueError("routes and demand_vph both set the demand; give one of them")
        for key in ("junction", "driving_side"):
            if getattr(self, key) and not self.network:
                raise ValueError(
                    f"{key} is '{getattr(self, key)}', but it applies to a network file, and "
                    f"network is not set"
                )
        total_share = sum(self.arm_shares.values())
        if self.arm_shares and abs(total_share - 1) > SUM_TOLERANCE:
            raise ValueError(f"arm_shares must add up to 1, not {total_share:g}")
        if not any(self.demand_shape):
            raise ValueError("demand_shape has only zeros, and needs at least one positive rate")
        return self


class ScenarioSettings(JunctionSettings):
    """The block `scenario`. Its roads and demand default to those of the file that `name` gives."""

    mix: list[JunctionSettings] = Field(
        [], max_length=32, description="Scenarios to which episodes are assigned in rotation"
    )
    replay: str | None = Field(None, description="A recording to replay, instead of the demand")
    control: Literal[
        "priority", "allway_stop", "fixed_signal", "actuated_signal", "max_pressure_signal"
    ] = Field(
        "priority", description="The junction's traffic control, which only SUMO's drivers obey"
    )
    # Validation never uses this default. `flatten_settings` takes from it the keys that a stored
    # profile omits, so that runs without a signal compare as equal across format versions.
    signal: SignalSettings = _VERSION_1_SIGNAL
    vehicle: VehicleSettings = VehicleSettings()
    time: TimeSettings = TimeSettings()

    @property
    def junctions(self) -> list[JunctionSettings]:
        """The entries of `mix`, or this scenario itself if it is not a mix."""
        return self.mix or [self]

    @property
    def has_protected_signal(self) -> bool:
        return self.control in SIGNAL_CONTROLS and self.signal.left_turns == "protected"

    @model_validator(mode="before")
    @classmethod
    def _upgrade_signal_block(cls, data: Any) -> Any:
        """Mark a block with exactly the keys of format version 1 as permissive, unless unused."""
        if not isinstance(data, dict):
            return data
        signal = data.get("signal", {})
        if isinstance(signal, dict) and signal.keys() == _PERMISSIVE_DEFAULTS.keys():
            was_used = data.get("control") in ("fixed_signal", "actuated_signal")
            is_unused_default = signal == _PERMISSIVE_DEFAULTS and not was_used
            signal = {} if is_unused_default else signal | {"left_turns": "permissive"}
        return data | {"signal": signal}

    @field_serializer("signal", mode="wrap")
    def _omit_unused_signal_defaults(
        self, signal: SignalSettings, serialise: SerializerFunctionWrapHandler
    ) -> Any:
        is_unused_default = self.control not in SIGNAL_CONTROLS and signal == SignalSettings()
        return {} if is_unused_default else serialise(signal)

    @model_validator(mode="after")
    def _reject_permissive_max_pressure(self) -> Self:
        if self.control == "max_pressure_signal" and not self.has_protected_signal:
            raise ValueError(
                "control is max_pressure_signal, which needs signal.left_turns: protected"
            )
        return self

    @model_validator(mode="after")
    def _reject_keys_unused_by_mix(self) -> Self:
        if not self.mix:
            return self
        fields = {**JunctionSettings.model_fields, "replay": type(self).model_fields["replay"]}
        for key, field in fields.items():
            if key != "name" and getattr(self, key) != field.default:
                raise ValueError(f"{key} has no effect on a mix; set it in the entries of mix")
        return self
