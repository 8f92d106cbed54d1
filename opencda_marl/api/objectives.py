"""The registry for `MARL.objective_mode`. An entry maps objectives to reward components."""

from opencda_marl.api.registry import Registry

_EFFICIENCY_COMPONENTS = ["progress", "success", "step_penalty"]
_DENSE_RISK_OBJECTIVES = {
    "efficiency": [*_EFFICIENCY_COMPONENTS, "lost_trip"],
    "safety": ["collision", "time_margin", "time_to_collision"],
}

OBJECTIVE_PROFILES = Registry[dict[str, list[str]]](
    "objective profile",
    {
        "cooperative_pref_v1": {"efficiency": _EFFICIENCY_COMPONENTS, "safety": ["collision"]},
        "competitive_ordering_v1": {
            "efficiency": _EFFICIENCY_COMPONENTS,
            "interaction_risk": ["collision"],
        },
        "dense_risk_v1": _DENSE_RISK_OBJECTIVES,
        "dense_risk_comfort_v1": _DENSE_RISK_OBJECTIVES | {"comfort": ["discomfort"]},
    },
)
