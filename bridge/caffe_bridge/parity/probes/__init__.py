"""Probes: inputs fed straight to one piece of a file's graph, chosen so that every weight and setting counts."""
