"""The fits, figures and scorecard that are specific to the article and the course page."""
