extends: pcma/intersection/pcmasac_directpref_vector
description: TD3 with a centralised critic, on per-vehicle rewards, without the preference mechanism
MARL:
  algorithm: matd3
  reward_mode: scalarised
