"""A scorer for each task. It sees each sample once, and keeps only what its metrics need."""
