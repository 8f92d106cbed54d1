# The roads of `intersection`, with 70 % of the demand on two arms, and a peak in mid-episode.
roads:
  arm_bearings_deg: [0, 90, 180, 270]
  arm_length_m: 100
  lanes: 3
  lane_width_m: 3.5
  junction_size_m: 32
  speed_limit_mps: 13.89
demand_vph: 3600
arm_shares: {north: 0.4, east: 0.3, south: 0.15, west: 0.15}
demand_shape: [1, 2, 3, 2, 1]
