# Four arms with one lane in each direction, which keeps the state space small enough for a Q-table.
roads:
  arm_bearings_deg: [0, 90, 180, 270]
  arm_length_m: 100
  lanes: 1
  lane_width_m: 3.5
  junction_size_m: 16
  speed_limit_mps: 13.89
demand_vph: 1300
turn_shares: {right: 0.25, straight: 0.5, left: 0.25}
