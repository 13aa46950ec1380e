"""Triton repositories."""
