# A T-junction whose side road comes from the south. Every arm has two lanes in each direction.
roads:
  arm_bearings_deg: [90, 180, 270]
  arm_length_m: 90
  lanes: 2
  lane_width_m: 3.3
  junction_size_m: 24
  speed_limit_mps: 11.11
demand_vph: 2400
