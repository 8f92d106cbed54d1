extends: baselines/intersection/vanilla
description: The rule-based vanilla driver at the single-lane junction, as a baseline
scenario: single_lane
