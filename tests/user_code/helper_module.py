"""A module that code_patterns.py imports, with mutable state."""

progress = {"step": 0}
