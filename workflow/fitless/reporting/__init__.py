"""Figures, tables and HTML pages. They read stored results and compute nothing expensive."""
