"""The registry of learners, which `MARL.algorithm` selects from."""

from dataclasses import dataclass
from typing import Literal

from opencda_marl.api.registry import LazyClass, Registry

RewardAggregation = Literal["team_mean", "per_agent"]


@dataclass(frozen=True)
class LearnerEntry:
    """A registered learner.

    Attributes:
        implementation: The learner's class, or its import string.
        settings: The schema of the profile's block `MARL.<name>`, or its import string.
        vector_rewards: Whether it accepts one reward per objective, given a vector critic.
        reward_aggregation: The default for `MARL.reward_aggregation`.
        learns_paths: Whether it supports `agents.path_action: learn_path`.
        learns_precedence: Whether it supports `agents.precedence: learned`.
        tabular: Whether it is a class of `opencda_marl.tabular`, with a budget in episodes.
    """

    implementation: object
    settings: LazyClass = LazyClass()  # noqa: RUF009 - a descriptor
    vector_rewards: bool = False
    reward_aggregation: RewardAggregation = "per_agent"
    learns_paths: bool = False
    tabular: bool = False
    learns_precedence: bool = False


_NEURAL_CONFIG = "opencda_marl.config.learners"
_TABULAR_CONFIG = "opencda_marl.config.tabular"
_SAC = "opencda_marl.learners.sac:Sac"
_PPO = "opencda_marl.learners.ppo:Ppo"
_TD3 = "opencda_marl.learners.td3:Td3"

LEARNERS = Registry[LearnerEntry](
    "learner",
    {
        "pcmasac": LearnerEntry(
            _SAC,
            f"{_NEURAL_CONFIG}:PcmaSacSettings",
            vector_rewards=True,
            reward_aggregation="team_mean",
            learns_paths=True,
        ),
        "pcmappo": LearnerEntry(
            _PPO,
            f"{_NEURAL_CONFIG}:PcmaPpoSettings",
            vector_rewards=True,
            reward_aggregation="team_mean",
            learns_paths=True,
            learns_precedence=True,
        ),
        "pcma": LearnerEntry(
            "opencda_marl.learners.pcma:Pcma",
            "opencda_marl.config.pcma:PcmaSettings",
            reward_aggregation="team_mean",
        ),
        "pcmatd3": LearnerEntry(
            _TD3, f"{_NEURAL_CONFIG}:PcmaTd3Settings", reward_aggregation="team_mean"
        ),
        "masac": LearnerEntry(_SAC, f"{_NEURAL_CONFIG}:MaSacSettings", learns_paths=True),
        "mappo": LearnerEntry(
            _PPO, f"{_NEURAL_CONFIG}:MaPpoSettings", learns_paths=True, learns_precedence=True
        ),
        "matd3": LearnerEntry(_TD3, f"{_NEURAL_CONFIG}:MaTd3Settings"),
        "isac": LearnerEntry(_SAC, f"{_NEURAL_CONFIG}:SacSettings", learns_paths=True),
        "ippo": LearnerEntry(
            _PPO, f"{_NEURAL_CONFIG}:PpoSettings", learns_paths=True, learns_precedence=True
        ),
        "itd3": LearnerEntry(_TD3, f"{_NEURAL_CONFIG}:Td3Settings"),
        "dqn": LearnerEntry("opencda_marl.learners.dqn:Dqn", f"{_NEURAL_CONFIG}:DqnSettings"),
        "iql": LearnerEntry(
            "opencda_marl.tabular:IQL", f"{_TABULAR_CONFIG}:TabularSettings", tabular=True
        ),
        "cql": LearnerEntry(
            "opencda_marl.tabular:CQL", f"{_TABULAR_CONFIG}:TabularSettings", tabular=True
        ),
        "mixed": LearnerEntry(
            "opencda_marl.tabular:MixedTrainer", f"{_TABULAR_CONFIG}:MixedSettings", tabular=True
        ),
    },
)
