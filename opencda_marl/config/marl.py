"""The block `MARL`: the learner, its rewards and its observations."""

from typing import Literal

from pydantic import Field

from opencda_marl.api.learners import LEARNERS, LearnerEntry, RewardAggregation
from opencda_marl.api.objectives import OBJECTIVE_PROFILES
from opencda_marl.api.observations import OBSERVATIONS
from opencda_marl.api.rewards import REWARD_PROFILES, STANDARD_REWARD_PROFILE
from opencda_marl.config.learners import LearnerSettings, OffPolicySettings
from opencda_marl.config.preferences import DirectionPreferenceSettings
from opencda_marl.config.tabular import TabularSettings
from sim_bridge.settings import Settings


class MarlSettings(Settings):
    """`build_profile_model` subclasses this, adding one block for each registered learner."""

    algorithm: str = Field(
        "pcmasac", description="Name of the learner, whose own settings are in `MARL.<algorithm>`"
    )
    reward_profile: str = Field(
        STANDARD_REWARD_PROFILE,
        description="Name of a registered set of weights for the reward components",
    )
    objective_mode: str = Field(
        "cooperative_pref_v1",
        description="Name of a registered grouping of reward components into objectives",
    )
    reward_weights: dict[str, float] = Field(
        {}, description="Weights by reward component; each overrides that of `reward_profile`"
    )
    objectives: dict[str, list[str] | None] = Field(
        {},
        description="Reward components by objective; each list overrides that of "
        "`objective_mode`, and `null` removes the objective",
    )
    reward_mode: Literal["scalarised", "objective_vector"] = Field(
        "scalarised",
        description="Whether a learner may receive one reward per objective, which "
        "`critic_mode: vector` requires; other learners always receive a scalar",
    )
    reward_aggregation: RewardAggregation | None = Field(
        None,
        description="Whether a vehicle learns from the mean reward of the learning vehicles in its "
        "world or from its own; if unset, the learner's default",
    )
    centre_team_share: bool = Field(
        True,
        description="Under `team_mean`, subtract the running mean reward for each decision that a "
        "vehicle stays, which is its effect on the team mean through the team's size",
    )
    state_dim: int | None = Field(
        None,
        description="Expected width of the state, including the preference; if set, a mismatch is "
        "an error",
    )
    observation: str = Field("standard", description="Name of a registered observation model")
    observation_settings: Settings = Field(
        default_factory=Settings,
        description="Settings of each observation model that has any, in a block under its name",
    )
    context_encoder: str = Field(
        "lstm",
        description="Name of a registered network that encodes the context, which has one row per "
        "neighbouring vehicle",
    )
    neighbours: int = Field(
        4, ge=1, le=64, description="Maximum number of neighbouring vehicles in an observation"
    )
    preference: DirectionPreferenceSettings = DirectionPreferenceSettings()

    @property
    def learner_entry(self) -> LearnerEntry:
        return LEARNERS[self.algorithm]

    @property
    def learner_settings(self) -> LearnerSettings:
        """The block `MARL.<algorithm>`, typed for a neural learner."""
        return getattr(self, self.algorithm)

    @property
    def tabular_settings(self) -> TabularSettings:
        """The block `MARL.<algorithm>`, typed for a tabular learner."""
        return getattr(self, self.algorithm)

    @property
    def deadlock_exploration_rate(self) -> float:
        """The `nudge_rate` of an off-policy learner, and 0 for any other."""
        settings = self.learner_settings
        return settings.nudge_rate if isinstance(settings, OffPolicySettings) else 0.0

    @property
    def effective_reward_aggregation(self) -> RewardAggregation:
        return self.reward_aggregation or self.learner_entry.reward_aggregation

    @property
    def component_weights(self) -> dict[str, float]:
        """The weight of each reward component, after overrides."""
        return REWARD_PROFILES[self.reward_profile] | self.reward_weights

    @property
    def objective_groups(self) -> dict[str, list[str]]:
        """The reward components of each objective, after overrides."""
        groups = OBJECTIVE_PROFILES[self.objective_mode] | self.objectives
        return {name: components for name, components in groups.items() if components is not None}

    @property
    def preference_in_state(self) -> bool:
        return self.preference.injection == "state_augmentation"

    @property
    def state_width(self) -> int:
        weight_count = len(self.objective_groups) if self.preference_in_state else 0
        return OBSERVATIONS[self.observation].state_features + weight_count
