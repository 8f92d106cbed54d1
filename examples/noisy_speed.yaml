description: PCMASAC with a speed measurement error that is correlated over time
extends: pcma/intersection/pcmasac_directpref_vector
plugins: [noisy_speed_plugin.py]
MARL:
  observation: noisy_speed
  observation_settings:
    noisy_speed: {std_mps: 0.3}
training:
  decisions: 1_000_000
