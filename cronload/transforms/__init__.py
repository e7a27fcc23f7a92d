"""The table verbs."""
