"""Errors, files, limits and progress. Nothing here knows of nets."""
