"""Builds the task, the traffic manager and the backend of a profile from the registries."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from opencda_marl.api.backends import BACKENDS
from opencda_marl.api.drivers import DRIVERS, PATH_RULES
from opencda_marl.api.filters import ACTION_FILTERS
from opencda_marl.api.observations import OBSERVATIONS
from opencda_marl.api.registry import load_implementation
from opencda_marl.api.rewards import REWARD_COMPONENTS
from opencda_marl.config.component_blocks import DRIVER_KIND, FILTER_KIND, OBSERVATION_KIND
from opencda_marl.config.schema import Profile
from sim_bridge.backends.base import Backend
from sim_bridge.component import Clock
from sim_bridge.drivers.base import StatefulDriver
from sim_bridge.errors import InputError
from sim_bridge.filters.base import ActionFilter
from sim_bridge.observations.base import ObservationModel
from sim_bridge.observations.stateless import StatelessObservationModel
from sim_bridge.rewards.model import RewardModel
from sim_bridge.roads.roadmap import RoadMap
from sim_bridge.task import Driver, ObservationSpec, Task
from sim_bridge.traffic.manager import TrafficManager
from sim_bridge.traffic.preferences import (
    DirectionPreferences,
    DirichletPreferences,
    PreferenceRule,
    RoundRobinPreferences,
)
from sim_bridge.traffic.scenario import load_scenario
from sim_bridge.traffic.schedule import Demand
from sim_bridge.vehicles import FIRST_RULE_BASED


class Simulation(NamedTuple):
    task: Task
    traffic: TrafficManager
    backend: Backend


def open_simulation(profile: Profile, worker: int = 0) -> Simulation:
    """Start the backend of the worker with index `worker`. The caller must close it."""
    roads, demands = load_scenario(profile.scenario)
    backend = build_backend(profile, roads, worker)
    with ExitStack() as cleanup:
        cleanup.callback(backend.close)
        task = build_task(profile, backend.roads)
        if task.action_filter:
            # A filter that rejects its settings then does so before a run directory is written.
            task.action_filter(task.roads, Clock(task.roads.dynamics.step_s, 1))
        traffic = build_traffic(profile, backend.roads, demands)
        cleanup.pop_all()
    return Simulation(task, traffic, backend)


def build_task(profile: Profile, roads: RoadMap | None = None) -> Task:
    """Return the task of `profile`. If `roads` is None, they are loaded from its scenario."""
    if profile.task != "traffic":
        raise InputError(f"{profile.name} has task: {profile.task}, and task: traffic is required")
    return Task(
        roads=roads or load_scenario(profile.scenario).roads,
        rewards=_build_reward_model(profile.MARL.component_weights, profile.MARL.objective_groups),
        observation=_build_observation_spec(profile),
        action_filter=_build_filter_factory(profile),
        path_rule=load_implementation(PATH_RULES[profile.agents.path_action]),
        drivers=[
            _build_driver_factory(profile, name)
            for name in profile.agents.controller_names[FIRST_RULE_BASED:]
        ],
        precedence=profile.agents.precedence,
        max_head_start_s=profile.agents.max_head_start_s,
    )


def build_shaping_model(profile: Profile) -> RewardModel | None:
    """Return the model that gives each objective the same shaping reward, if there is any."""
    if not (weights := profile.shaping_weights):
        return None
    return _build_reward_model(
        weights, {objective: list(weights) for objective in profile.MARL.objective_groups}
    )


def _build_reward_model(
    weights: Mapping[str, float], objectives: Mapping[str, Sequence[str]]
) -> RewardModel:
    components = {name: load_implementation(REWARD_COMPONENTS[name]) for name in weights}
    return RewardModel(components, weights, objectives)


def _build_observation_spec(profile: Profile) -> ObservationSpec:
    marl = profile.MARL
    entry = OBSERVATIONS[marl.observation]
    model = load_implementation(entry.implementation)
    if not (isinstance(model, type) and issubclass(model, ObservationModel)):
        model = partial(StatelessObservationModel, model)
    settings = OBSERVATION_KIND.get_settings(profile, marl.observation)
    return ObservationSpec(
        name=marl.observation,
        create_model=lambda roads, clock: model(roads, clock, settings),
        state_width=entry.state_features,
        context_width=entry.context_features,
        neighbour_count=marl.neighbours,
        appends_preference=marl.preference_in_state,
    )


def _build_filter_factory(profile: Profile) -> Callable[[RoadMap, Clock], ActionFilter] | None:
    name = profile.agents.action_filter
    filter_class = load_implementation(ACTION_FILTERS[name].implementation)
    if filter_class is None:
        return None
    settings = FILTER_KIND.get_settings(profile, name)
    return lambda roads, clock: filter_class(roads, clock, settings)


def _build_driver_factory(profile: Profile, name: str) -> Callable[[RoadMap, Clock], Driver]:
    driver_class = load_implementation(DRIVERS[name].implementation)
    settings = DRIVER_KIND.get_settings(profile, name)
    if isinstance(driver_class, type) and issubclass(driver_class, StatefulDriver):
        return lambda roads, clock: driver_class(roads, clock, settings)
    if settings is not None:
        raise InputError(f"the driver '{name}' has settings, so it must subclass StatefulDriver")
    return lambda roads, clock: driver_class(roads)


def build_preference_rule(profile: Profile) -> PreferenceRule:
    """Return the first rule that is configured: round robin, Dirichlet, or by entry direction."""
    objectives = list(profile.MARL.objective_groups)
    settings = profile.agents.preference
    if cycle := settings.get_preference_cycle(len(objectives)):
        return RoundRobinPreferences(cycle, objectives)
    if settings.regime == "dirichlet":
        return DirichletPreferences(settings.concentration, objectives)
    return DirectionPreferences(
        profile.MARL.preference.get_preferences_by_direction(len(objectives)), objectives
    )


def build_traffic(
    profile: Profile, roads: RoadMap, demands: list[Demand] | None = None
) -> TrafficManager:
    demands = demands or load_scenario(profile.scenario).demands
    shares = [profile.agents.population.get(name, 0.0) for name in profile.agents.controller_names]
    return TrafficManager(roads, demands, build_preference_rule(profile), shares, profile.seed)


def build_backend(profile: Profile, roads: RoadMap, worker: int = 0) -> Backend:
    backend_class = load_implementation(BACKENDS[profile.backend].implementation)
    if profile.uses_carla:
        server_address = profile.require_carla_servers()[worker]
        return backend_class(roads, profile.gui, profile.carla, server_address)
    has_sumo_drivers = bool(profile.agents.population.get("sumo"))
    return backend_class(roads, profile.gui, has_sumo_drivers)
