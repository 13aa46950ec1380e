"""Some of TensorRT's objects crash the process when they are freed."""

import ctypes


def keep_for_ever(value: object) -> None:
    """Stop Python from freeing an object. A list would not do, since Python empties those as the process ends."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
