"""The figures of the article and of the course page."""
