extends: pcma/intersection/pcmasac_directpref_vector
description: PPO with a centralised critic, on per-vehicle rewards, without the preference mechanism
MARL:
  algorithm: mappo
  reward_mode: scalarised
