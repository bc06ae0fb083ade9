# The compose stack's settings, unless TONNAGE_SETTINGS_DIR names another folder. See docs/reference/settings.md.
admission:
  overQuota: wait
