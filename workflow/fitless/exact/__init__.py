"""The article's closed-form equations, as a public API."""
