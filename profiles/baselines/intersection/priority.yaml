extends: pcma/intersection/pcmasac_directpref_vector
description: SUMO's drivers, with north-south as the priority road
agents:
  population: {sumo: 1}
scenario:
  control: priority
