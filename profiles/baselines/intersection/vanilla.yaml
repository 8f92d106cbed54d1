extends: pcma/intersection/pcmasac_directpref_vector
description: Rule-based drivers that follow the vehicle ahead and ignore crossing traffic
agents:
  population: {vanilla: 1}
