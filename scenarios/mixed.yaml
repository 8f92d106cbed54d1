# Episodes are assigned to these scenarios in rotation. The last three are variants of the first
# three, which widen the range of speed limits and arm lengths.
mix:
  - rush_hour
  - t_junction
  - roundabout
  - name: t_junction
    roads: {speed_limit_mps: 6, arm_length_m: 60}
  - name: roundabout
    roads: {roundabout_radius_m: 36, arm_length_m: 60, speed_limit_mps: 16.67}
    demand_vph: 2000
  - name: rush_hour
    roads: {lanes: 2, junction_size_m: 22, arm_length_m: 120, speed_limit_mps: 16.67}
    demand_vph: 2400
