"""The figures that apply to any study, and the plotting helpers that all figures share."""
