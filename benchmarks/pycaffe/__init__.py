"""MTCNN's reshapes and forward passes in real pycaffe and in ours, side by side."""
