"""Models that are open and ready to run, many times over."""
