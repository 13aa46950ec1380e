"""Speed and memory of converting, beside OpenCV."""
