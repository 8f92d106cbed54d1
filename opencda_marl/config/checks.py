"""Validation of a profile that involves several keys or a registry."""

import math
import re
from collections.abc import Iterator
from operator import attrgetter
from typing import Any

from opencda_marl.api.backends import BACKENDS
from opencda_marl.api.drivers import DRIVERS
from opencda_marl.api.filters import ACTION_FILTERS
from opencda_marl.api.learners import LEARNERS
from opencda_marl.api.objectives import OBJECTIVE_PROFILES
from opencda_marl.api.observations import CONTEXT_ENCODERS, OBSERVATIONS
from opencda_marl.api.preferences import PREFERENCE_TABLES
from opencda_marl.api.registry import NAME_PATTERN, Registry
from opencda_marl.api.rewards import REWARD_COMPONENTS, REWARD_PROFILES
from opencda_marl.config.component_blocks import COMPONENT_KINDS
from opencda_marl.config.schema import Profile
from sim_bridge.settings import SUM_TOLERANCE
from sim_bridge.vehicles import BUILT_IN_CONTROLLERS

# The dotted key of an invalid setting, and the error message.
Violation = tuple[str, str]

_MAX_FRONT_OBJECTIVES = 9
_MAX_FRONT_POINTS = 1000


def find_first_violation(profile: Profile) -> Violation | None:
    """Return the first violation in `profile`, or None if it is valid.

    The checks are generators that are never resumed after a violation, so each condition may assume
    that all earlier ones hold.
    """
    checks = (
        _check_registered_names,
        _check_required_blocks,
        _check_population,
        _check_backend,
        _check_rewards,
        _check_dimensions,
        _check_preferences,
        _check_learner,
        _check_decentralised_observation,
        _check_precedence,
        _check_tabular_learner,
        _check_front,
    )
    return next((violation for check in checks for violation in check(profile)), None)


def _check_registered_names(profile: Profile) -> Iterator[Violation]:
    marl = profile.MARL
    if marl.algorithm in DRIVERS:
        message = (
            f"{marl.algorithm} is a rule-based driver, not a learner; "
            f"set agents.population to {{{marl.algorithm}: 1}}"
        )
        yield "MARL.algorithm", message
    selections: list[tuple[str, str, Registry[Any]]] = [
        ("backend", profile.backend, BACKENDS),
        ("MARL.algorithm", marl.algorithm, LEARNERS),
        ("MARL.reward_profile", marl.reward_profile, REWARD_PROFILES),
        ("MARL.objective_mode", marl.objective_mode, OBJECTIVE_PROFILES),
        ("MARL.preference.profile", marl.preference.profile, PREFERENCE_TABLES),
        ("MARL.observation", marl.observation, OBSERVATIONS),
        ("MARL.context_encoder", marl.context_encoder, CONTEXT_ENCODERS),
        ("agents.action_filter", profile.agents.action_filter, ACTION_FILTERS),
    ]
    for key, name, registry in selections:
        if name not in registry:
            yield key, registry.describe_unknown_name(name)


def _check_required_blocks(profile: Profile) -> Iterator[Violation]:
    """A selected part's block is None if it is omitted although it has a key without a default."""
    keys = [f"MARL.{profile.MARL.algorithm}"] + [
        f"{kind.blocks_key}.{name}"
        for kind in COMPONENT_KINDS
        for name in kind.list_selected_names(profile)
        if kind.registry[name].settings
    ]
    for key in keys:
        if attrgetter(key)(profile) is None:
            yield key, f"is missing, and '{key.rpartition('.')[2]}' has settings without a default"


def _check_population(profile: Profile) -> Iterator[Violation]:
    population = profile.agents.population
    valid_names = [*BUILT_IN_CONTROLLERS, *DRIVERS]
    for name in population:
        if name not in valid_names:
            choices = ", ".join(valid_names)
            yield f"agents.population.{name}", f"unknown driver; choose from {choices}"
    total = sum(population.values())
    if abs(total - 1) > SUM_TOLERANCE:
        yield "agents.population", f"the shares must sum to 1, but {population} sum to {total:.9g}"
    filter_name = profile.agents.action_filter
    if population.get("sumo") and not ACTION_FILTERS[filter_name].allows_sumo_drivers:
        message = (
            f"{filter_name} must command every vehicle to keep its guarantee, but SUMO drives a "
            f"share of {population['sumo']:g}; remove sumo from agents.population, or use no filter"
        )
        yield "agents.action_filter", message
    if profile.training.init_from and not profile.has_learning_agents:
        yield (
            "training.init_from",
            "the profile has no learning agents, so no weights to initialise",
        )


def _check_backend(profile: Profile) -> Iterator[Violation]:
    if profile.gui and profile.task == "pursuit":
        yield "gui", "--gui shows traffic, and the task pursuit has no simulator"
    if profile.agents.population.get("sumo") and not BACKENDS[profile.backend].has_sumo_drivers:
        message = f"the backend {profile.backend} has no SUMO drivers; use --backend cosim"
        yield "agents.population.sumo", message
    if profile.scenario.mix and (profile.uses_carla or profile.MARL.learner_entry.tabular):
        yield "scenario.mix", "CARLA and the tabular learners support one junction, not a mix"
    step_s = profile.carla.step_s
    decision_s = profile.scenario.time.decision_s
    ratios = (decision_s / step_s, step_s * 1000)
    if profile.uses_carla and not all(math.isclose(ratio, round(ratio)) for ratio in ratios):
        message = (
            f"must be a multiple of 1 ms and divide a decision interval "
            f"(scenario.time.decision_s, {decision_s:g} s), but is {step_s:g} s"
        )
        yield "carla.step_s", message


def _check_rewards(profile: Profile) -> Iterator[Violation]:
    weights = profile.MARL.component_weights
    objectives = profile.MARL.objective_groups
    for objective, components in objectives.items():
        key = f"MARL.objectives.{objective}"
        if not re.fullmatch(NAME_PATTERN, objective):
            yield key, "the name must start with a letter and contain only letters, digits and _"
        for name in components:
            if name not in REWARD_COMPONENTS:
                yield key, REWARD_COMPONENTS.describe_unknown_name(name)
            if name not in weights:
                yield key, f"'{name}' has no weight; set MARL.reward_weights.{name}"
    for name, weight in weights.items():
        key = f"MARL.reward_weights.{name}"
        if name not in REWARD_COMPONENTS:
            yield key, REWARD_COMPONENTS.describe_unknown_name(name)
        if weight and not any(name in components for components in objectives.values()):
            yield key, "belongs to no objective; list it under MARL.objectives, or set it to 0"
    for name in profile.shaping_weights:
        if name not in REWARD_COMPONENTS:
            yield f"training.reward_shaping.{name}", REWARD_COMPONENTS.describe_unknown_name(name)
    if not objectives:
        yield "MARL.objectives", "at least one objective is required"


def _check_dimensions(profile: Profile) -> Iterator[Violation]:
    marl = profile.MARL
    objectives = list(marl.objective_groups)
    objective_count = len(objectives)
    preference_dims = {
        "MARL.preference.dim": marl.preference.dim,
        f"MARL.{marl.algorithm}.pref_dim": getattr(marl.learner_settings, "pref_dim", None),
    }
    for key, dim in preference_dims.items():
        if dim not in (None, objective_count):
            names = ", ".join(objectives)
            yield key, f"is {dim}, but there are {objective_count} objectives: {names}"
    if marl.state_dim not in (None, marl.state_width):
        weight_count = objective_count if marl.preference_in_state else 0
        message = (
            f"is {marl.state_dim}, but the state has {marl.state_width} entries: "
            f"{marl.state_width - weight_count} features and {weight_count} preference weights"
        )
        yield "MARL.state_dim", message


def _check_preferences(profile: Profile) -> Iterator[Violation]:
    objective_count = len(profile.MARL.objective_groups)
    per_vehicle = profile.agents.preference
    if per_vehicle.regime is None and per_vehicle.weights is None:
        key = "MARL.preference"
        by_direction = profile.MARL.preference.get_preferences_by_direction(objective_count)
        preferences = list(by_direction.values())
    else:
        key = "agents.preference"
        preferences = per_vehicle.get_preference_cycle(objective_count) or []
    for preference in preferences:
        if len(preference) != objective_count:
            message = (
                f"the preference {preference} needs {objective_count} weights, one per objective"
            )
            yield key, message


def _check_learner(profile: Profile) -> Iterator[Violation]:
    marl = profile.MARL
    block = f"MARL.{marl.algorithm}"
    try:
        marl.learner_settings.check_compatibility()
    except ValueError as error:
        yield block, str(error)
    if marl.learner_settings.has_vector_critic and marl.reward_mode != "objective_vector":
        yield f"{block}.critic_mode", "a vector critic needs MARL.reward_mode: objective_vector"
    if marl.deadlock_exploration_rate and marl.observation != "standard":
        message = f"needs the standard observation, not '{marl.observation}'; set it to 0"
        yield f"{block}.nudge_rate", message
    if profile.agents.path_action == "learn_path" and not marl.learner_entry.learns_paths:
        choices = ", ".join(name for name, entry in LEARNERS.items() if entry.learns_paths)
        yield "agents.path_action", f"{marl.algorithm} cannot learn paths; choose from {choices}"


def _check_decentralised_observation(profile: Profile) -> Iterator[Violation]:
    """Reject the path actions whose `PATH_FEATURES` contain what the observation withholds."""
    name, agents = profile.MARL.observation, profile.agents
    if not OBSERVATIONS[name].is_decentralised:
        return
    if agents.path_action == "learn_path":
        message = (
            f"the features of learn_path contain the central plan, which the observation '{name}' "
            f"withholds; select another path action, or MARL.observation: standard"
        )
        yield "agents.path_action", message
    if agents.path_action == "rule_path" and agents.population.get("sumo"):
        message = (
            f"rule_path reads the routes of SUMO's drivers, which the observation '{name}' "
            f"withholds; select another path action, or remove sumo from agents.population"
        )
        yield "agents.path_action", message


def _check_precedence(profile: Profile) -> Iterator[Violation]:
    marl, precedence = profile.MARL, profile.agents.precedence
    if precedence == "entry_order" or not profile.has_learning_agents:
        return
    if marl.learner_entry.tabular:
        yield "agents.precedence", f"{marl.algorithm} observes no precedence; set entry_order"
    if OBSERVATIONS[marl.observation].is_decentralised:
        message = (
            f"{precedence} changes the central plan, which the observation '{marl.observation}' "
            f"withholds; set entry_order, or select another MARL.observation"
        )
        yield "agents.precedence", message
    if precedence == "learned" and not marl.learner_entry.learns_precedence:
        choices = ", ".join(name for name, entry in LEARNERS.items() if entry.learns_precedence)
        yield (
            "agents.precedence",
            f"{marl.algorithm} cannot learn precedence; choose from {choices}",
        )
    if precedence == "learned" and marl.observation != "negotiation":
        message = f"learned needs MARL.observation: negotiation, not '{marl.observation}'"
        yield "agents.precedence", message


def _check_tabular_learner(profile: Profile) -> Iterator[Violation]:
    marl = profile.MARL
    agents = profile.agents
    algorithm = marl.algorithm
    is_tabular = marl.learner_entry.tabular
    if profile.task == "pursuit":
        if not is_tabular:
            choices = ", ".join(name for name, entry in LEARNERS.items() if entry.tabular)
            yield "MARL.algorithm", f"{algorithm} does not support pursuit; choose from {choices}"
        if profile.uses_carla:
            yield "backend", f"is {profile.backend}, but the task pursuit runs on no simulator"
    elif is_tabular:
        if agents.population.get("learning") != 1:
            message = f"{algorithm} requires {{learning: 1}}, not {agents.population}"
            yield "agents.population", message
        if agents.preference.regime or agents.preference.weights:
            message = f"{algorithm} requires one preference per approach; use MARL.preference"
            yield "agents.preference", message
        for key in ("predator_algo", "prey_algo"):
            if getattr(marl.tabular_settings, key, None):
                message = "applies only to pursuit; in traffic, set team_algos"
                yield f"MARL.{algorithm}.{key}", message
    server_count = len(profile.carla.servers)
    if is_tabular and server_count > 1:
        message = f"{algorithm} trains in one world, so it takes one server, not {server_count}"
        yield "carla.servers", message


def _check_front(profile: Profile) -> Iterator[Violation]:
    evaluation = profile.evaluation
    if not evaluation.front:
        return
    if profile.MARL.learner_entry.tabular or not profile.has_learning_agents:
        yield "evaluation.front", "a front requires vehicles that are driven by a neural policy"
    objective_count = len(profile.MARL.objective_groups)
    if not 2 <= objective_count <= _MAX_FRONT_OBJECTIVES:
        message = f"a front needs 2 to {_MAX_FRONT_OBJECTIVES} objectives, not {objective_count}"
        yield "evaluation.front", message
    step_count = evaluation.get_front_step_count(objective_count)
    point_count = math.comb(step_count + objective_count - 2, objective_count - 1)
    if point_count > _MAX_FRONT_POINTS:
        message = f"gives {point_count:,} points; the limit is {_MAX_FRONT_POINTS:,}"
        yield "evaluation.front_steps", message
    reference_point = evaluation.reference_point
    if reference_point is not None and len(reference_point) != objective_count:
        message = f"needs {objective_count} numbers, one per objective, not {reference_point}"
        yield "evaluation.reference_point", message
