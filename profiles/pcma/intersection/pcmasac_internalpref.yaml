extends: pcma/intersection/pcmasac_directpref_vector
description: PCMASAC with a learned preference shift and a vector critic
MARL:
  pcmasac:
    pref_mode: internalpref
