description: PCMASAC with direct preference conditioning and a vector critic (the main profile)
MARL:
  algorithm: pcmasac
  reward_mode: objective_vector
  preference:
    profile: mild_asymmetric_split
  pcmasac:
    pref_mode: direct
    critic_mode: vector
