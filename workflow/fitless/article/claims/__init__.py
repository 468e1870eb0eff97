"""The scorecard: checks of the article's claims against the reproduced results."""
