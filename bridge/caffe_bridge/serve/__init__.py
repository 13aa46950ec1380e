"""Triton Inference Server repositories. See docs/triton.md."""
