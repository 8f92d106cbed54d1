description: PCMASAC under an action filter that caps the speed near the junction
extends: pcma/intersection/pcmasac_directpref_vector
plugins: [speed_cap_plugin.py]
agents:
  action_filter: speed_cap
  action_filter_settings:
    speed_cap: {max_speed_mps: 9}
training:
  decisions: 1_000_000
