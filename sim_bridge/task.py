"""A task's replaceable parts, and the protocols of observers, drivers and path rules."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from sim_bridge.arrays import Bools, Floats, Ints, Records
from sim_bridge.component import Clock
from sim_bridge.filters.base import ActionFilter
from sim_bridge.observations.base import ObservationModel
from sim_bridge.rewards.model import RewardModel
from sim_bridge.roads.roadmap import RoadMap
from sim_bridge.types import Precedence


class Observer(Protocol):
    """An observation model without state or settings."""

    def __call__(
        self, vehicles: Records, roads: RoadMap, neighbours: int
    ) -> tuple[Floats, Floats, Ints]:
        """Return the state, context and context lengths of `vehicles`, as in `ObservationArrays`.

        `vehicles` are all on the road and sorted by world.
        """


class Driver(Protocol):
    """A rule-based driver. One that needs state by episode subclasses `StatefulDriver`."""

    def target_speeds(self, vehicles: Records, own: Bools) -> Floats:
        """Return a finite target speed in m/s for each vehicle that the mask `own` selects.

        `vehicles` are all on the road and sorted by world. The bridge clips each target to the
        speeds that the vehicle can reach in one decision.
        """


class PathRule(Protocol):
    def __call__(self, vehicles: Records, features: Floats, mask: Bools, weights: Floats) -> Ints:
        """Return a candidate index for each departing vehicle.

        `features` and `mask` are as in `PathOptions`, and `weights` holds the (n, K) preferences.
        """


@dataclass(frozen=True)
class ObservationSpec:
    """An observation model's factory, and the shapes that the model must return."""

    name: str
    create_model: Callable[[RoadMap, Clock], ObservationModel]
    state_width: int
    context_width: int
    neighbour_count: int
    appends_preference: bool  # Whether the bridge appends the preference to the state.


@dataclass(frozen=True)
class Task:
    """Stateful parts are given as factories, because each bridge needs its own instances."""

    roads: RoadMap
    rewards: RewardModel
    observation: ObservationSpec
    path_rule: PathRule | None  # None if the task has no path action.
    # Item k is controller FIRST_RULE_BASED + k.
    drivers: Sequence[Callable[[RoadMap, Clock], Driver]]
    action_filter: Callable[[RoadMap, Clock], ActionFilter] | None = None
    shaping: RewardModel | None = None  # Gives `StepResult.shaping_rewards`, for training.
    precedence: Precedence = "entry_order"
    max_head_start_s: float = 0.0  # Of a score of 1; also the time in which a vehicle can yield.
