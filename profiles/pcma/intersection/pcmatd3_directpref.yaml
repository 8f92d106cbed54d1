extends: pcma/intersection/pcmasac_directpref_vector
description: PCMATD3, which observes the preference as part of its state
MARL:
  algorithm: pcmatd3
  reward_mode: scalarised
