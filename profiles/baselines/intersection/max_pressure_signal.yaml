extends: baselines/intersection/priority
description: SUMO's drivers at a max-pressure signal with protected left turns
scenario:
  control: max_pressure_signal
  signal: {left_turns: protected}
