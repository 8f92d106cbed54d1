extends: pcma/intersection/pcmasac_directpref_vector
description: PCMASAC with a learned preference shift, the separation loss and a scalar critic
MARL:
  reward_mode: scalarised
  pcmasac:
    pref_mode: internalpref_sep
    critic_mode: scalar
