"""The settings of the neural learners. A profile gives them in the block `MARL.<algorithm>`."""

from typing import Literal

from pydantic import Field, model_validator
from typing_extensions import Self

from sim_bridge.settings import Count, Fraction, NonNegative, Positive, Settings

_DEFAULT_SHIFT_LIMIT = 0.5
_HIDDEN_DIM_DESCRIPTION = "Units in each of the two hidden layers of the actor and the critic"
_CRITIC_INPUT_DESCRIPTION = (
    "Whether the critic reads one vehicle's observation, or those of all learning vehicles in its "
    "world and, in SAC and TD3, their actions"
)
_CRASH_PRIORITY_DESCRIPTION = (
    "Maximum replay sampling weight of the transitions before a collision; others have 1, and "
    "importance weights undo the difference"
)
OBJECTIVE_COUNT_DESCRIPTION = "Expected number of objectives; if set, a mismatch is an error"

CriticInput = Literal["local", "centralised"]
Conditioning = Literal["pref_encoder_fusion", "concat", "film"]


class BaseLearnerSettings(Settings):
    """The base class of the settings of every learner, neural or tabular."""

    @property
    def has_vector_critic(self) -> bool:
        return False

    @property
    def has_centralised_critic(self) -> bool:
        return False

    def check_compatibility(self) -> None:
        """Raise `ValueError` if individually valid settings cannot be combined.

        Unlike a pydantic validator, this runs only for the selected learner.
        """


class LearnerSettings(BaseLearnerSettings):
    """The settings that all neural learners share."""

    hidden_dim: int = Field(64, ge=1, le=4096, description=_HIDDEN_DIM_DESCRIPTION)
    lstm_hidden_dim: int = Field(
        16, ge=1, le=4096, description="Output width of the encoder of the neighbouring vehicles"
    )
    gamma: float = Field(0.97, ge=0, lt=1, description="Discount factor per decision")
    learning_rate: Positive = Field(1.5e-3, description="Initial learning rate of Adam")
    final_learning_rate_share: Fraction = Field(
        0.02,
        description="Learning rate at the end of training, as a fraction of `learning_rate`; the "
        "decay is linear",
    )
    reward_scale: Positive = Field(0.01, description="Factor applied to rewards in training")
    rollout_decisions: Count = Field(
        8192,
        ge=1,
        le=1_000_000,
        description="Decisions that the workers collect in total before they receive new weights",
    )


class ActorCriticSettings(LearnerSettings):
    """The settings that SAC, TD3 and PPO share."""

    critic_input: CriticInput = Field("local", description=_CRITIC_INPUT_DESCRIPTION)

    @property
    def has_centralised_critic(self) -> bool:
        return self.critic_input == "centralised"


class PreferenceSettings(LearnerSettings):
    """The settings of the preference mechanism that PCMASAC and PCMAPPO share."""

    pref_mode: Literal["direct", "internalpref", "internalpref_sep"] = Field(
        "direct",
        description="What conditions the actor: the raw preference, the preference plus a learned "
        "shift, or that with a separation loss that keeps preference groups apart",
    )
    critic_mode: Literal["scalar", "vector"] = Field(
        "scalar", description="Whether the critic predicts one value, or one value per objective"
    )
    pref_dim: int | None = Field(None, ge=1, description=OBJECTIVE_COUNT_DESCRIPTION)
    pref_hidden_dim: int = Field(16, ge=1, le=4096, description="Width of the preference encoder")
    pref_shift_clip: Fraction | None = Field(
        None,
        description=f"Maximum absolute learned shift of a preference weight; "
        f"{_DEFAULT_SHIFT_LIMIT} if neither this nor `pref_shift_max_abs` is set",
    )
    pref_shift_max_abs: Fraction | None = Field(None, description="Synonym of `pref_shift_clip`")
    pref_shift_mix: Fraction = Field(
        0.5,
        description="Weight of the shifted preference in the effective preference, which "
        "conditions the actor; the raw preference has the remaining weight",
    )
    pref_shift_l2_coef: NonNegative = Field(
        0.1, description="Coefficient of the L2 penalty on the preference shift"
    )
    pref_sep_coef: NonNegative = Field(
        0.02, description="Coefficient of the separation loss of `internalpref_sep`"
    )
    pref_sep_margin: NonNegative = Field(
        0.25,
        description="Distance between the preferences of two groups below which the separation "
        "loss applies",
    )

    @model_validator(mode="after")
    def _check_shift_limits_agree(self) -> Self:
        if len({self.pref_shift_clip, self.pref_shift_max_abs} - {None}) > 1:
            raise ValueError(
                f"pref_shift_clip ({self.pref_shift_clip}) and pref_shift_max_abs "
                f"({self.pref_shift_max_abs}) are one setting; give one of them, or equal values"
            )
        return self

    @property
    def shift_limit(self) -> float:
        limits = (self.pref_shift_clip, self.pref_shift_max_abs)
        return next((limit for limit in limits if limit is not None), _DEFAULT_SHIFT_LIMIT)

    @property
    def has_vector_critic(self) -> bool:
        return self.critic_mode == "vector"

    @property
    def has_shift_head(self) -> bool:
        return self.pref_mode != "direct"

    @property
    def separates_effective_preferences(self) -> bool:
        """Whether the separation loss compares effective preferences instead of shifted ones."""
        return True

    def get_conditioning(self, actor: bool) -> Conditioning:
        """Return how the preference enters the actor or, if `actor` is false, the critic."""
        return "pref_encoder_fusion"


class OffPolicySettings(LearnerSettings):
    """The settings that SAC, TD3 and DQN share."""

    replay_capacity: Count = Field(
        1_000_000,
        ge=1000,
        le=50_000_000,
        description="Capacity of the replay buffer, in observations",
    )
    batch_size: int = Field(256, ge=1, le=65_536, description="Transitions per gradient update")
    decisions_per_update: Positive = Field(
        300.0, description="Decisions collected per gradient update"
    )
    critic_layer_norm: bool = Field(
        False, description="Apply layer normalisation to the critics' hidden layers"
    )
    n_step: int = Field(
        5, ge=1, le=100, description="Rewards summed in an n-step return before bootstrapping"
    )
    tau: float = Field(
        0.05,
        gt=0,
        le=1,
        description="Polyak averaging coefficient of the target networks, per gradient update",
    )
    updates_per_target: int = Field(
        4,
        ge=1,
        le=100,
        description="Consecutive gradient updates whose targets are computed in one forward pass",
    )
    random_action_rate: Fraction = Field(
        0.1, description="Probability of a uniformly random action at the start of training"
    )
    final_random_action_rate: Fraction = Field(
        0.05,
        description="Probability of a uniformly random action at the end of training; it changes "
        "linearly from `random_action_rate`",
    )
    # The default is 1, because a plug-in's loss may ignore the importance weights.
    crash_priority: int = Field(1, ge=1, le=100, description=_CRASH_PRIORITY_DESCRIPTION)
    crash_decisions: int = Field(
        8, ge=1, le=100, description="Transitions before a collision that get `crash_priority`"
    )
    standing_share: float = Field(
        1.0,
        ge=0.01,
        le=1,
        description="Fraction of the transitions without progress, mostly of stationary vehicles, "
        "that can be sampled for replay",
    )
    nudge_rate: Fraction = Field(
        0.0,
        description="Probability that training forces a slow vehicle with a clear path to full "
        "throttle for several decisions, to explore out of deadlocks",
    )


class PrioritisedReplaySettings(OffPolicySettings):
    """For a learner whose critic loss applies the importance weights, `Batch.weights`."""

    crash_priority: int = Field(32, ge=1, le=100, description=_CRASH_PRIORITY_DESCRIPTION)


class SacSettings(PrioritisedReplaySettings, ActorCriticSettings):
    alpha: Positive = Field(0.002, description="Initial entropy temperature of the speed action")
    auto_entropy_tuning: bool = Field(
        True, description="Tune the entropy temperature towards `target_entropy`"
    )
    target_entropy: float = Field(-2.0, description="Target entropy of the speed action, in nats")
    path_alpha: Positive = Field(0.01, description="Initial entropy temperature of the path action")
    path_entropy_share: Fraction = Field(
        0.4,
        description="Target entropy of the path action, as a fraction of the entropy of a uniform "
        "choice",
    )


class MaSacSettings(SacSettings):
    critic_input: CriticInput = Field("centralised", description=_CRITIC_INPUT_DESCRIPTION)


class PcmaSacSettings(PreferenceSettings, SacSettings):
    pref_update_mode: Literal[
        "shifted_pref_actor", "shifted_pref_actor_detached", "direct_pref_actor"
    ] = Field(
        "shifted_pref_actor",
        description="What scalarises a vector critic in the actor loss: the effective preference, "
        "the same without a gradient, or the raw preference",
    )
    pref_sep_use_effective_pref: bool = Field(
        True,
        description="Apply the separation loss to effective preferences; if false, to shifted ones",
    )

    @property
    def separates_effective_preferences(self) -> bool:
        return self.pref_sep_use_effective_pref

    def check_compatibility(self) -> None:
        if self.pref_mode == "internalpref_sep" and self.has_vector_critic:
            raise ValueError(
                "PCMASAC rejects pref_mode internalpref_sep with critic_mode vector; "
                "use critic_mode scalar, or pref_mode internalpref"
            )


class Td3Settings(PrioritisedReplaySettings, ActorCriticSettings):
    exploration_noise: NonNegative = Field(
        0.2, description="Standard deviation of the Gaussian noise added to actions in training"
    )
    target_noise: NonNegative = Field(
        0.2, description="Standard deviation of the smoothing noise added to target actions"
    )
    target_noise_clip: NonNegative = Field(
        0.5, description="Maximum absolute smoothing noise on a target action"
    )
    policy_delay: int = Field(2, ge=1, description="Critic updates per actor update")
    saturation_penalty: NonNegative = Field(
        5e-4, description="Coefficient of the L2 penalty on the actor's output before tanh"
    )


class MaTd3Settings(Td3Settings):
    critic_input: CriticInput = Field("centralised", description=_CRITIC_INPUT_DESCRIPTION)


class PcmaTd3Settings(Td3Settings):
    pref_mode: Literal["direct"] = Field(
        "direct", description="Must be `direct`: PCMATD3 learns no preference shift"
    )
    pref_dim: int | None = Field(None, ge=1, description=OBJECTIVE_COUNT_DESCRIPTION)


class DqnSettings(PrioritisedReplaySettings):
    speed_actions: int = Field(
        5, ge=2, le=101, description="Number of discrete speed actions, evenly spaced in [-1, 1]"
    )


class PpoSettings(ActorCriticSettings):
    hidden_dim: int = Field(32, ge=1, le=4096, description=_HIDDEN_DIM_DESCRIPTION)
    epochs: int = Field(1, ge=1, le=100, description="Optimisation passes over each rollout")
    minibatch_size: int = Field(1024, ge=1, description="Transitions per gradient update")
    clip_range: Positive = Field(
        0.2, description="The surrogate loss clips the probability ratio to 1 ± this value"
    )
    gae_lambda: Fraction = Field(
        0.9,
        description="Lambda of generalised advantage estimation (GAE)",
    )
    value_coef: NonNegative = Field(0.5, description="Coefficient of the value loss")
    value_normalisation: bool = Field(
        True, description="Normalise value targets by their running mean and standard deviation"
    )
    initial_std: Positive = Field(0.6, description="Initial standard deviation of the speed action")
    mean_limit: Positive = Field(
        1.5,
        description="Absolute value of the speed action's mean above which a quadratic penalty "
        "applies",
    )
    entropy_coef: NonNegative = Field(
        0.003, description="Coefficient of the entropy bonus of the speed action"
    )
    path_entropy_coef: NonNegative = Field(
        0.01, description="Coefficient of the entropy bonus of the path action"
    )
    path_loss_coef: NonNegative = Field(
        0.1, description="Coefficient of the actor and value losses of the path action"
    )
    precedence_epochs: int = Field(
        6, ge=1, le=100, description="Gradient updates of a learned precedence on each rollout"
    )
    precedence_entropy_coef: NonNegative = Field(
        0.1,
        description="Initial coefficient of the entropy bonus of a learned precedence; it decays "
        "linearly to zero",
    )
    max_grad_norm: Positive = Field(1.0, description="Norm to which the gradient is clipped")


class MaPpoSettings(PpoSettings):
    critic_input: CriticInput = Field("centralised", description=_CRITIC_INPUT_DESCRIPTION)


class PcmaPpoSettings(PpoSettings, PreferenceSettings):
    actor_pref_conditioning: Conditioning = Field(
        "pref_encoder_fusion",
        description="How the effective preference enters the actor's second hidden layer",
    )
    critic_pref_conditioning: Conditioning = Field(
        "pref_encoder_fusion",
        description="How the raw preference enters the critic's second hidden layer",
    )
    actor_use_pref_shift_head: bool | None = Field(
        None,
        description="Whether the actor learns a preference shift; if unset, `pref_mode` decides",
    )
    critic_vector_l2_coef: NonNegative = Field(
        0.25, description="Coefficient of the per-objective value loss of a vector critic"
    )

    @property
    def has_shift_head(self) -> bool:
        if self.actor_use_pref_shift_head is None:
            return super().has_shift_head
        return self.actor_use_pref_shift_head

    def get_conditioning(self, actor: bool) -> Conditioning:
        return self.actor_pref_conditioning if actor else self.critic_pref_conditioning
