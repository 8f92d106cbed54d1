extends: pcma/intersection/pcmasac_directpref_vector
description: PCMASAC at 7,200 veh/h with learned path selection and a demand curriculum
scenario:
  demand_vph: 7200
agents:
  path_action: learn_path
MARL:
  reward_aggregation: per_agent
  reward_weights:
    step_penalty: -40
    collision: -700
    # Rewards early braking, which takes about as long as late braking but keeps the junction clear.
    collision_course: -50
  objectives:
    safety: [collision, collision_course]
  pcmasac:
    random_action_rate: 0.05
    final_random_action_rate: 0.02
    n_step: 2
    crash_priority: 1
    standing_share: 0.15 # Otherwise one gridlocked world dominates the batches.
    critic_layer_norm: true # Prevents Q-values from diverging in gridlock.
    decisions_per_update: 200
training:
  first_demand_share: 0.35
