extends: pcma/intersection/pcmasac_directpref_vector
description: Rule-based drivers that reserve conflict zones first come, first served
agents:
  population: {reservation: 1}
