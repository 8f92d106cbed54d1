extends: pcma/intersection/pcmasac_directpref_vector
description: A central scheduler that searches for the passing order with the least delay
agents:
  population: {scheduler: 1}
