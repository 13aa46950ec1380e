"""Building TensorRT engines, and what is recorded beside them."""
