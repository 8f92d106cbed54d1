"""The typed schema of a profile. Each default is defined once, here or in an imported block."""

from functools import cache
from typing import Any, Literal, NamedTuple, TypeVar

from pydantic import Field, create_model

from opencda_marl.api.backends import BACKENDS
from opencda_marl.api.filters import ACTION_FILTERS
from opencda_marl.api.learners import LEARNERS
from opencda_marl.api.registry import Registry
from opencda_marl.api.rewards import REWARD_PROFILES, STANDARD_REWARD_PROFILE
from opencda_marl.config.component_blocks import COMPONENT_KINDS
from opencda_marl.config.marl import MarlSettings
from opencda_marl.config.preferences import VehiclePreferenceSettings
from opencda_marl.config.tabular import PursuitSettings
from sim_bridge.backends.carla.settings import CONNECTION_KEYS, CarlaSettings
from sim_bridge.errors import InputError
from sim_bridge.settings import Count, Fraction, ScenarioSettings, Settings
from sim_bridge.types import Precedence
from sim_bridge.vehicles import BUILT_IN_CONTROLLERS

SettingsT = TypeVar("SettingsT", bound=Settings)
# Pairs of a field name and its settings class. A tuple, so that it can be a cache key.
_Blocks = tuple[tuple[str, type[Settings]], ...]


class AgentSettings(Settings):
    preference: VehiclePreferenceSettings = VehiclePreferenceSettings()
    population: dict[str, Fraction] = Field(
        {"learning": 1.0},
        description="Share of the vehicles by controller: `learning` (the policy), `sumo` (SUMO's "
        "driver model) or a rule-based driver's name; the shares sum to 1",
    )
    driver_settings: Settings = Field(
        default_factory=Settings,
        description="Settings of each rule-based driver that has any, in a block under its name",
    )
    path_action: Literal[
        "speed_only", "keep_current_path", "random_legal_path", "rule_path", "learn_path"
    ] = Field(
        "speed_only",
        description="How a learning vehicle's path (its entry and exit lanes) is selected",
    )
    precedence: Precedence = Field(
        "entry_order",
        description="What changes the order of precedence that observations use: nothing, a head "
        "start by the first weight of the `preference`, or `learned` requests to yield",
    )
    max_head_start_s: float = Field(
        3.0,
        gt=0,
        le=60,
        description="Longest time by which a vehicle can have entered after another, and still "
        "obtain precedence over it",
    )
    action_filter: str = Field(
        "none",
        description="Name of a registered action filter, which may change speed commands before "
        "the simulator executes them",
    )
    action_filter_settings: Settings = Field(
        default_factory=Settings,
        description="Settings of each action filter that has any, in a block under its name",
    )

    @property
    def controller_names(self) -> list[str]:
        """The names by controller index: the built-in ones, then the rule-based drivers in use."""
        used_names = {name for name, share in self.population.items() if share}
        return [*BUILT_IN_CONTROLLERS, *sorted(used_names - set(BUILT_IN_CONTROLLERS))]

    @property
    def has_learning_vehicles(self) -> bool:
        return self.population.get("learning", 0) > 0


class TrainingSettings(Settings):
    decisions: Count = Field(
        6_000_000,
        ge=1,
        description="Training budget of a neural learner; a decision is one action of one vehicle",
    )
    workers: int | None = Field(
        None,
        ge=1,
        le=256,
        description="Number of simulation processes; if unset, one per core up to 8, or one per "
        "CARLA server",
    )
    worlds: int | None = Field(
        None,
        ge=1,
        le=1024,
        description="Number of worlds (independent copies of the junction) over all workers; if "
        "unset, one per 50,000 `decisions` up to 32, rounded to a multiple of `workers`",
    )
    device: Literal["cpu", "cuda"] = Field("cpu", description="Torch device for gradient updates")
    validations: int = Field(
        6,
        ge=1,
        description="Number of validations, evenly spaced over the budget; each saves a checkpoint",
    )
    validation_episodes: int | None = Field(
        None,
        ge=1,
        le=10_000,
        description="Episodes per validation; if unset, 24 (2 on CARLA, 200 in `pursuit`)",
    )
    first_demand_share: float = Field(
        1.0,
        gt=0,
        le=1,
        description="Curriculum: the fraction of the traffic demand at the start of training, "
        "which then rises linearly",
    )
    full_demand_from: float = Field(
        0.3,
        gt=0,
        le=1,
        description="Curriculum: the fraction of the budget at which the demand reaches 100 %",
    )
    reward_shaping: dict[str, float] | None = Field(
        None,
        description="Weights of reward components that a neural learner adds to every objective in "
        "training, and that no reported return includes; if unset, the action filter's "
        "under the standard rewards",
    )
    init_from: str | None = Field(
        None, description="Run directory whose best checkpoint provides the initial weights"
    )
    table_limit_mb: float = Field(
        1000.0, gt=0, description="Memory limit for a tabular learner's Q-tables, in MB"
    )

    def compute_demand_share(self, decisions: int) -> float:
        """Return the fraction of the demand that the curriculum uses after `decisions`."""
        ramp_progress = min(decisions / (self.full_demand_from * self.decisions), 1.0)
        return 1 - (1 - ramp_progress) * (1 - self.first_demand_share)


class EvaluationSettings(Settings):
    episodes: int | None = Field(
        None,
        ge=1,
        le=100_000,
        description="Number of evaluation episodes; if unset, enough to reach `vehicles` "
        "(1,000 in `pursuit`)",
    )
    vehicles: Count = Field(
        5000,
        ge=1,
        le=10_000_000,
        description="Minimum number of vehicles to evaluate, if `episodes` is unset",
    )
    before_training: bool = Field(False, description="Also evaluate a run's initial weights")
    swap_preferences: bool = Field(
        True,
        description="If preferences are assigned by direction, also evaluate with them swapped "
        "between directions, which separates their effect from that of the geometry",
    )
    front: bool = Field(
        False,
        description="Also evaluate a grid of preferences, each given to all vehicles, to trace the "
        "Pareto front; the same as `--front`",
    )
    front_steps: int | None = Field(
        None,
        ge=2,
        le=101,
        description="Grid values per weight on the front; if unset, 11 for two objectives and 5 "
        "for more",
    )
    reference_point: list[float] | None = Field(
        None,
        description="Reference point of the front's hypervolume, one return per objective; if "
        "unset, the return with a delay of 10 s per trip and a collision rate of 10 %",
    )
    report: bool = Field(True, description="Write `report.html` after an evaluation")

    def get_front_step_count(self, objective_count: int) -> int:
        return self.front_steps or (11 if objective_count == 2 else 5)


class Budget(NamedTuple):
    """The total amount of training."""

    amount: int
    unit: Literal["decisions", "episodes"]


class Profile(Settings):
    """All settings of an experiment. `load_profile` returns a validated instance."""

    name: str = Field(description="Name of the profile in results; if unset, that of its file")
    description: str = Field("", description="One-line summary, which `run --list` prints")
    seed: int = Field(
        0, ge=0, lt=2**63, description="Random seed for traffic, initial weights and exploration"
    )
    task: Literal["traffic", "pursuit"] = Field(
        "traffic", description="What is simulated: a junction, or the tabular learners' grid world"
    )
    backend: str = Field(
        "sumo", description="Simulator: `sumo`, `carla`, or `cosim` (CARLA with SUMO's drivers)"
    )
    gui: bool = Field(
        False, description="Show the simulator's window, as `--gui` does; not stored with a run"
    )
    plugins: list[str] = Field(
        [], description="Python files or modules that register learners, rewards and other parts"
    )
    scenario: ScenarioSettings
    agents: AgentSettings = AgentSettings()
    MARL: MarlSettings
    training: TrainingSettings = TrainingSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    carla: CarlaSettings = CarlaSettings()
    pursuit: PursuitSettings = PursuitSettings()

    @property
    def budget(self) -> Budget:
        if self.MARL.learner_entry.tabular:
            return Budget(self.MARL.tabular_settings.episodes, "episodes")
        return Budget(self.training.decisions, "decisions")

    @property
    def shaping_weights(self) -> dict[str, float]:
        if self.training.reward_shaping is not None:
            return self.training.reward_shaping
        # With other rewards, the filter's shaping could outweigh the trade-off that they define.
        if self.MARL.component_weights != REWARD_PROFILES[STANDARD_REWARD_PROFILE]:
            return {}
        return dict(ACTION_FILTERS[self.agents.action_filter].reward_shaping)

    @property
    def has_learning_agents(self) -> bool:
        if self.task == "pursuit":
            return set(self.pursuit.random_teams) != {"predators", "prey"}
        return self.agents.has_learning_vehicles

    @property
    def backend_name(self) -> str:
        """The backend that results name. `pursuit` uses no simulator, so it names itself."""
        return self.backend if self.task == "traffic" else self.task

    @property
    def uses_carla(self) -> bool:
        return BACKENDS[self.backend].uses_carla

    @property
    def has_one_world_per_worker(self) -> bool:
        """A CARLA server hosts only one world, and the simulator's window shows only one."""
        return self.uses_carla or self.gui

    def require_carla_servers(self) -> list[str]:
        """Return `carla.servers`, or raise `InputError` if it is empty."""
        if not self.carla.servers:
            raise InputError(f"the backend {self.backend} needs a server: add --carla HOST:PORT")
        return self.carla.servers

    def to_dict(self) -> dict[str, Any]:
        """Return JSON-compatible data for `load_profile_dict`.

        The blocks of unselected learners and tasks are omitted.
        """
        algorithm = self.MARL.algorithm
        inactive_keys: dict[str, Any]
        if self.task == "pursuit":
            inactive_keys = dict.fromkeys(("backend", "scenario", "agents", "carla"), True)
            inactive_keys["MARL"] = set(type(self.MARL).model_fields) - {"algorithm", algorithm}
        else:
            # The blocks of unselected `COMPONENT_KINDS` stay: an evaluation may select one.
            inactive_keys = {"MARL": set(LEARNERS) - {algorithm}, "pursuit": True}
        return self.model_dump(mode="json", exclude=inactive_keys)

    def to_stored_dict(self) -> dict[str, Any]:
        """Return `to_dict()` without `gui` and CARLA's connection keys, which affect no result."""
        data = self.to_dict()
        del data["gui"]
        for key in CONNECTION_KEYS:
            data.get("carla", {}).pop(key, None)
        return data


def build_profile_model() -> type[Profile]:
    """Return a subclass of `Profile` with the settings blocks of all registered parts.

    Learners, observation models, action filters and drivers have such blocks.
    """
    component_blocks = tuple(_list_blocks(kind.registry) for kind in COMPONENT_KINDS)
    return _create_profile_model(_list_blocks(LEARNERS), component_blocks)


def _list_blocks(registry: Registry[Any]) -> _Blocks:
    return tuple((name, entry.settings) for name, entry in registry.items() if entry.settings)


@cache
def _create_profile_model(
    learner_blocks: _Blocks, component_blocks: tuple[_Blocks, ...]
) -> type[Profile]:
    """`component_blocks` has one item for each of `COMPONENT_KINDS`."""
    fields_by_section: dict[str, _Blocks] = {"MARL": learner_blocks, "agents": ()}
    for kind, blocks in zip(COMPONENT_KINDS, component_blocks, strict=True):
        section, _, field_name = kind.blocks_key.partition(".")
        fields_by_section[section] += ((field_name, _add_blocks(Settings, blocks)),)
    marl = _add_blocks(MarlSettings, fields_by_section["MARL"])
    agents = _add_blocks(AgentSettings, fields_by_section["agents"])
    return _add_blocks(Profile, (("MARL", marl), ("agents", agents)))


def _add_blocks(base: type[SettingsT], blocks: _Blocks) -> type[SettingsT]:
    """Return a subclass of `base` with an optional field for each of `blocks`.

    An omitted block gets its defaults, or None if one of its keys has no default.
    """
    fields: dict[str, Any] = {}
    for name, block in blocks:
        if any(field.is_required() for field in block.model_fields.values()):
            fields[name] = (block | None, None)
        else:
            fields[name] = (block, Field(default_factory=block))
    return create_model(base.__name__, __base__=base, **fields)
