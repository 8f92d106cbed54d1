# The standard task: an unsignalised junction of four arms, with three lanes in each direction.
roads:
  arm_bearings_deg: [0, 90, 180, 270]
  arm_length_m: 100
  lanes: 3
  lane_width_m: 3.5
  junction_size_m: 32
  speed_limit_mps: 13.89
demand_vph: 3600
turn_shares: {right: 0.25, straight: 0.5, left: 0.25}
