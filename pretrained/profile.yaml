name: pcma/intersection/pcmasac_directpref_vector
description: PCMASAC with direct preference conditioning and a vector critic (the
  flagship)
seed: 3
task: traffic
backend: sumo
plugins: []
scenario:
  name: intersection
  roads:
    arm_bearings_deg:
    - 0.0
    - 90.0
    - 180.0
    - 270.0
    arm_length_m: 100.0
    lanes: 3
    lane_width_m: 3.5
    junction_size_m: 32.0
    speed_limit_mps: 13.89
    roundabout_radius_m: null
  network: null
  junction: null
  routes: null
  demand_vph: 3600.0
  turn_shares:
    right: 0.25
    straight: 0.5
    left: 0.25
  arm_shares: {}
  demand_shape:
  - 1.0
  mix: []
  replay: null
  control: priority
  signal:
    layout: opposites
    green_s: 7
    min_green_s: 5
    max_green_s: 8
    yellow_s: 4
    all_red_s: 0
  vehicle:
    length_m: 4.8
    width_m: 1.9
    accel_mps2: 2.6
    decel_mps2: 4.5
    lateral_accel_mps2: 5.5
    entry_speed_mps: 10.0
    entry_gap_m: 2.5
  time:
    step_s: 0.1
    decision_s: 0.4
    arrivals_s: 120.0
    timeout_s: 60.0
    usual_trip_s: 20.0
agents:
  preference:
    regime: null
    weights: null
    concentration: 1.0
  population:
    learning: 1.0
  path_action: speed_only
MARL:
  algorithm: pcmasac
  reward_profile: cooperative_intersection_v1
  objective_mode: cooperative_pref_v1
  reward_weights: {}
  objectives: {}
  reward_mode: objective_vector
  reward_aggregation: null
  centre_team_share: true
  state_dim: null
  observation: standard
  context_encoder: lstm
  neighbours: 4
  preference:
    profile: mild_asymmetric_split
    table: null
    assignment: entry_direction
    injection: state_augmentation
    dim: null
  pcmasac:
    hidden_dim: 64
    lstm_hidden_dim: 16
    gamma: 0.97
    learning_rate: 0.0015
    final_learning_rate_share: 0.02
    reward_scale: 0.01
    rollout_decisions: 8192
    replay_capacity: 500000
    batch_size: 256
    decisions_per_update: 300.0
    team_slope_penalty: 5.0
    critic_layer_norm: false
    n_step: 2
    tau: 0.05
    updates_per_target: 4
    random_action_rate: 0.1
    final_random_action_rate: 0.05
    crash_priority: 4
    crash_decisions: 8
    standing_share: 1.0
    nudge_rate: 0.0
    alpha: 0.002
    auto_entropy_tuning: true
    target_entropy: -2.0
    path_alpha: 0.01
    path_entropy_share: 0.4
    pref_mode: direct
    critic_mode: vector
    pref_dim: null
    pref_hidden_dim: 16
    pref_shift_clip: null
    pref_shift_max_abs: null
    pref_shift_mix: 0.5
    pref_shift_l2_coef: 0.1
    pref_sep_coef: 0.02
    pref_sep_margin: 0.25
    pref_update_mode: shifted_pref_actor
    pref_sep_use_effective_pref: true
training:
  decisions: 6000000
  workers: 2
  worlds: 32
  device: cpu
  validations: 6
  validation_episodes: 24
  first_demand_share: 1.0
  full_demand_from: 0.3
  init_from: null
  table_limit_mb: 1000.0
evaluation:
  episodes: null
  vehicles: 5000
  before_training: false
  swap_preferences: true
  front: false
  front_steps: null
  reference_point: null
  report: true
carla:
  blueprint: vehicle.lincoln.mkz_2020
  step_s: 0.05
  off_path_m: 2.0
  contact_margin_m: 0.0
  pilot:
    throttle_mps2: 4.0
    brake_mps2: 8.0
    speed_gain: 2.0
    accel_gain: 1.0
    integral_gain: 1.5
    steering_gain: 3.0
    preview_s: 0.04
