extends: baselines/intersection/priority
description: SUMO's drivers at a fixed-time signal with protected left turns and Webster's timing
scenario:
  control: fixed_signal
  signal: {left_turns: protected}
