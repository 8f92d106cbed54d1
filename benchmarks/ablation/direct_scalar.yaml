# The centre of the ablation. Each other profile here changes one factor of the one it extends.
extends: pcma/intersection/pcmasac_directpref_vector
training:
  decisions: 4_000_000
  first_demand_share: 0.6
MARL:
  reward_profile: dense_risk_v1
  objective_mode: dense_risk_v1
  reward_mode: scalarised
  isac: &shared # These five are from pcmasac_front, which has the same rewards.
    gamma: 0.985
    random_action_rate: 0.15
    final_random_action_rate: 0.1
    nudge_rate: 0.1
    crash_priority: 1
  pcmasac:
    <<: *shared
    critic_mode: scalar
    # The groups start 0.28 apart, so the default margin of 0.25 would leave the term idle.
    pref_sep_margin: 0.4
