extends: pcma/intersection/pcmasac_directpref_vector
description: SAC with a centralised critic, on per-vehicle rewards, without the preference mechanism
MARL:
  algorithm: masac
  reward_mode: scalarised
