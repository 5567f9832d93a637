"""PyTorch tensors as NumPy arrays, without importing PyTorch."""

from typing import Any

import numpy as np

from detbench.base.arrays import Array


def as_array(values: Any) -> Array:
    """As `np.asarray`, also for tensors on any device or with gradients, and lists of them."""
    if isinstance(values, (list, tuple)) and values and hasattr(values[0], "detach"):
        return np.array([as_array(each) for each in values])
    if not hasattr(values, "detach"):
        return np.asarray(values)
    tensor = values.detach().cpu()
    # NumPy has no bfloat16 or float8, and float32 holds their values exactly.
    is_narrow = tensor.is_floating_point() and tensor.element_size() < 4
    return np.asarray((tensor.float() if is_narrow else tensor).numpy())
