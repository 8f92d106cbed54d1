extends: baselines/intersection/priority
description: SUMO's drivers at a traffic-actuated signal with protected left turns
scenario:
  control: actuated_signal
  signal: {left_turns: protected}
