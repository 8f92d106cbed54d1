extends: pcma/intersection/pcmasac_front
description: PCMASAC over random preferences, with dense risk rewards and a comfort objective
MARL:
  reward_profile: dense_risk_comfort_v1
  objective_mode: dense_risk_comfort_v1
evaluation:
  reference_point: [-300, -300, -300]
