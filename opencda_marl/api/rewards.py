"""The registries of reward components and of reward profiles, which give their weights."""

from opencda_marl.api.registry import Registry

REWARD_COMPONENTS = Registry[object](
    "reward component",
    {
        "success": "sim_bridge.rewards.components:compute_success_reward",
        "collision": "sim_bridge.rewards.components:compute_collision_penalty",
        # A second name for `collision`, so that two objectives can weight it differently.
        "lost_trip": "sim_bridge.rewards.components:compute_collision_penalty",
        "step_penalty": "sim_bridge.rewards.components:compute_step_penalty",
        "time_loss": "sim_bridge.rewards.components:compute_time_loss_penalty",
        "early_time_loss": "sim_bridge.rewards.components:compute_early_time_loss_penalty",
        "progress": "sim_bridge.rewards.components:compute_progress_reward",
        "collision_course": "sim_bridge.rewards.risk:compute_collision_course_penalty",
        "time_margin": "sim_bridge.rewards.risk:compute_time_margin_penalty",
        "time_to_collision": "sim_bridge.rewards.risk:compute_time_to_collision_penalty",
        "discomfort": "sim_bridge.rewards.components:compute_discomfort_penalty",
    },
)

STANDARD_REWARD_PROFILE = "cooperative_intersection_v1"
_COOPERATIVE_WEIGHTS = {
    "success": 300.0,
    "collision": -400.0,
    "step_penalty": -16.0,
    "progress": 0.08,
}
# The `lost_trip` penalty exceeds the step penalty of a 60 s timeout, so that a vehicle cannot raise
# its efficiency return by colliding instead of waiting.
_DENSE_RISK_WEIGHTS = _COOPERATIVE_WEIGHTS | {
    "lost_trip": -1000.0,
    "time_margin": -450.0,
    "time_to_collision": -10.0,
}

REWARD_PROFILES = Registry[dict[str, float]](
    "reward profile",
    {
        STANDARD_REWARD_PROFILE: _COOPERATIVE_WEIGHTS,
        "dense_risk_v1": _DENSE_RISK_WEIGHTS,
        "dense_risk_comfort_v1": _DENSE_RISK_WEIGHTS | {"discomfort": -0.5},
    },
)
