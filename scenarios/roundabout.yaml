# A single-lane roundabout with four arms.
roads:
  arm_bearings_deg: [0, 90, 180, 270]
  arm_length_m: 80
  lanes: 1
  lane_width_m: 3.5
  junction_size_m: 16
  roundabout_radius_m: 24
  speed_limit_mps: 11.11
demand_vph: 1600
