"""Makes INT8 plans: from samples, or from a calibration cache. See docs/int8.md."""
