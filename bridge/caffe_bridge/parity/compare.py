"""Compares one blob between two back ends."""

import math
from dataclasses import replace

import numpy as np

from caffe_bridge.core.shapes import show
from caffe_bridge.core.weights import Array
from caffe_bridge.parity.results import BlobResult, Tolerance

# Caffe marks an empty pooling window with -FLT_MAX, which must not set the scale for real values.
_MARKER = 1e30
_BLOCK = 2**16


def largest(values: Array) -> float:
    """The size of the largest real value."""
    extreme = max(float(values.max(initial=0)), -float(values.min(initial=0)))
    if extreme < _MARKER:
        return extreme
    sizes = np.abs(values, dtype=np.float64)
    return float(sizes[sizes < _MARKER].max(initial=0))


def values(
    blob: str, layer: str, wanted: Array, got: Array, tolerance: Tolerance, is_exact: bool = False
) -> BlobResult:
    """NaN and infinity match only themselves, in the same place."""
    scale = largest(wanted)
    result = BlobResult(blob, layer, wanted.shape, True, 0.0, 0.0, 1.0, scale)
    if got.shape != wanted.shape:
        return replace(
            result,
            passed=False,
            max_error=math.inf,
            needed_rtol=math.inf,
            cosine=0.0,
            detail=f"its shape is {show(got.shape)}, not {show(wanted.shape)}",
        )
    flat_wanted, flat_got = wanted.reshape(-1), got.reshape(-1)
    max_error, needed, worst, nans, products = 0.0, 0.0, 0, 0, np.zeros(3)
    with np.errstate(all="ignore"):
        for start in range(0, wanted.size, _BLOCK):
            a, b = (each[start : start + _BLOCK].astype(np.float64) for each in (flat_wanted, flat_got))
            errors = np.abs(a - b)
            if not np.abs(a).max() + errors.max() < _MARKER:
                both_nan = np.isnan(a) & np.isnan(b)
                nans += int(both_nan.sum())
                errors = np.where(both_nan | (a == b), 0, np.where(np.isnan(errors), np.inf, errors))
                is_real = (np.abs(a) < _MARKER) & np.isfinite(b)
                allowances = np.where(np.isfinite(a), np.abs(a), 0) + scale
                a, b = a[is_real], b[is_real]
            else:
                allowances = np.abs(a) + scale
            shares = errors if is_exact else np.maximum(errors - tolerance.atol, 0) / (allowances + 1e-300)
            index = int(shares.argmax())
            if shares[index] > needed:
                needed, worst = float(shares[index]), start + index
            max_error = max(max_error, float(errors.max()))
            products += np.einsum("i,i", a, b), np.einsum("i,i", a, a), np.einsum("i,i", b, b)
    lengths = math.sqrt(products[1] * products[2])
    cosine = min(float(products[0]) / lengths, 1.0) if lengths else float(max_error <= tolerance.atol)
    result = replace(
        result,
        max_error=max_error,
        needed_rtol=math.inf if needed and (is_exact or needed > 1e200) else needed,
        cosine=cosine,
        nans=nans,
    )
    if result.needed_rtol > tolerance.rtol:
        place = [int(index) for index in np.unravel_index(worst, wanted.shape)]
        need = ""
        if math.isfinite(result.needed_rtol):
            need = f", which would need --rtol {needed:.2g}"
        elif not scale and not is_exact and math.isfinite(max_error):
            need = f"; the blob should be all zeros, so this would need --atol {max_error:.2g}"
        return replace(
            result, passed=False, detail=f"element {place} is {flat_got[worst]:.7g}, not {flat_wanted[worst]:.7g}{need}"
        )
    if cosine < tolerance.min_cosine and max_error > tolerance.atol:
        return replace(result, passed=False, detail=f"its cosine is {cosine:.7f}, below {tolerance.min_cosine:g}")
    return result
