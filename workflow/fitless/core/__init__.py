"""Utilities for every stage: errors, enums, config field types, user code and text formatting."""
