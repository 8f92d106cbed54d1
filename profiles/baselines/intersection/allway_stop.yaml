extends: baselines/intersection/priority
description: SUMO's drivers at an all-way stop
scenario:
  control: allway_stop
