extends: pcma/intersection/pcmasac_directpref_vector
description: TD3 with a local critic, on per-vehicle rewards, without the preference mechanism
MARL:
  algorithm: itd3
  reward_mode: scalarised
