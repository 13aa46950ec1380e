"""The layers that make, select and pool boxes."""
