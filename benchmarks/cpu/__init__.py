"""The speed and memory of converting, and the speed of converted detectors, beside OpenCV."""
