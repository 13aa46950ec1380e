"""Whether a model is still as good as its baseline: labels, metrics, intervals and the report."""
