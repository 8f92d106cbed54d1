extends: direct_scalar.yaml
MARL:
  pcmasac:
    pref_mode: internalpref
