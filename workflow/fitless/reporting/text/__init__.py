"""The text of a report: conclusions, formatted tables, and their CSV and LaTeX exports."""
