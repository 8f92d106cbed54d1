extends: shift.yaml
MARL:
  pcmasac:
    pref_mode: internalpref_sep
