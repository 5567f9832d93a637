"""Masks as a model gives them, in arrays, turned into COCO's run lengths."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from detbench.base.arrays import as_array
from detbench.base.errors import DetbenchError
from detbench.data.boxes import Boxes


class Masked(NamedTuple):
    """Boxes, and for each of their frames the encoded mask of each row."""

    boxes: Boxes
    masks: Mapping[Any, list[Any]]


def encoded(masks: Any, name: str = "masks") -> list[Any]:
    """Encode (N, H, W) or (N, 1, H, W). Floats are probabilities, which count above 0.5."""
    from pycocotools import mask

    try:
        stack = as_array(masks)
    except (TypeError, ValueError, RuntimeError) as error:
        raise DetbenchError(f"{name} must be an array of shape (N, H, W): {error}") from error
    if stack.shape[:1] == (0,):
        return []
    stack = stack[:, 0] if stack.ndim == 4 and stack.shape[1] == 1 else stack
    if stack.ndim != 3 or not stack.size or stack.dtype.kind not in "biuf":
        raise DetbenchError(f"{name} must be numbers of shape (N, H, W), not {stack.shape}")
    if stack.dtype.kind == "f" and not 0 <= stack.min() <= stack.max() <= 1:
        raise DetbenchError(f"{name} of floats must lie from 0 to 1; for logits, pass {name} > 0")
    return [mask.encode(np.asfortranarray(bitmap > 0.5).view(np.uint8)) for bitmap in stack]
