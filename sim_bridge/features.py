"""The column names of the built-in observations. Importing this module loads no simulator."""

# The observing (ego) vehicle and its leader.
EGO_FEATURES = (
    "speed",
    "distance_to_junction",
    "turn",
    "leader_gap",
    "closing_speed",
    "braking_margin",
)

# One neighbour, and the conflict zone that it has in common with the ego vehicle.
PAIR_FEATURES = (
    "to_zone_start",
    "to_zone_end",
    "stopping_margin",
    "other_to_zone_start",
    "other_to_zone_end",
    "other_stopping_margin",
    "other_speed",
    "other_acceleration",
    "time_to_zone",
    "margin_passing_first",
    "margin_passing_second",
    "merges",
    "other_entered_earlier",
)

# The standard observation.
STATE_FEATURES = (*EGO_FEATURES, "leading_margin", "trailing_margin", "time_to_gap")
CONTEXT_FEATURES = (*PAIR_FEATURES, "other_time_to_gap")

# The negotiation observation. The features from `time_gained` on are zero after a first decision.
NEGOTIATION_STATE_FEATURES = (
    *STATE_FEATURES,
    "long_time_to_gap",
    "leader_acceleration",
    "leader_time_to_gap",
    "leader_turns",
    "following_margin",
    "is_entering",
)
NEGOTIATION_CONTEXT_FEATURES = (
    *CONTEXT_FEATURES,
    "planned_margin_passing_first",
    "planned_margin_passing_second",
    "time_gained",
    "other_time_lost",
    "other_follower_count",
)

# The decentralised observation.
DECENTRALISED_STATE_FEATURES = (
    *EGO_FEATURES,
    "min_margin_passing_first",
    "min_margin_passing_second",
    "min_steady_margin",
    "clearing_delay",
    "encounter_count",
)
DECENTRALISED_CONTEXT_FEATURES = (
    *PAIR_FEATURES,
    "steady_margin_passing_first",
    "steady_margin_passing_second",
    "other_route_unknown",
)

# One candidate path. The state features are those of the vehicle if it entered on that path now.
PATH_FEATURES = (
    "scheduled",
    "extra_time",
    "entry_queue",
    "lane_crowding",
    "conflicting_vehicles",
    "exposure",
    *STATE_FEATURES,
)
