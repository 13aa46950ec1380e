"""The ways from a converted model into a server or a pipeline."""
