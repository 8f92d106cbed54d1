extends: pcma/intersection/pcmasac_directpref_vector
description: Full throttle, corrected only by the safety shield
agents:
  population: {full_throttle: 1}
  action_filter: shield
