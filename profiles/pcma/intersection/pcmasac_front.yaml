extends: pcma/intersection/pcmasac_directpref_vector
description: PCMASAC over random preferences, with dense risk rewards; evaluates the Pareto front
agents:
  preference:
    regime: dirichlet
    concentration: 1.3
MARL:
  reward_profile: dense_risk_v1
  objective_mode: dense_risk_v1
  pcmasac:
    # With the default of 0.97, the discounted cost of stopping indefinitely is only 13 s of delay.
    gamma: 0.985
    random_action_rate: 0.15
    final_random_action_rate: 0.1
    n_step: 2
    nudge_rate: 0.1
    decisions_per_update: 200
    crash_priority: 1 # The dense risk rewards make collision priority unnecessary.
    # Vehicles with a high safety weight form queues, which would dominate the batches.
    standing_share: 0.15
    critic_layer_norm: true
training:
  decisions: 8_000_000
  validations: 8
  first_demand_share: 0.6
evaluation:
  front: true
  # Below the returns of any policy that completes its trips.
  reference_point: [-300, -300]
