extends: pcma/intersection/pcmasac_directpref_vector
description: PPO with a local critic, on per-vehicle rewards, without the preference mechanism
MARL:
  algorithm: ippo
  reward_mode: scalarised
