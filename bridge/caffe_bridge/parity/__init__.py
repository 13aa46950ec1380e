"""Comparing back ends, and saying where they first part."""
