"""What results in any format need of the labels: names of pictures and classes, and sizes."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from detbench.base.arrays import Array
from detbench.base.errors import DetbenchError, first_few
from detbench.benchmarks.images.options import ImageOptions
from detbench.data.boxes import Boxes, locate_typed
from detbench.data.layout import LARGEST_FRACTION, Layout
from detbench.formats import yolo
from detbench.formats.image_labels import ImageLabels


def by_file_name(truth: ImageLabels, stems: Array) -> Array:
    """Each name's index among the labels' images, or -1."""
    known = np.array(truth.file_stems, str)
    order = np.argsort(known, kind="stable")
    twice = known[order][1:][known[order][1:] == known[order][:-1]]
    if len(twice := np.intersect1d(twice, stems.astype(str))):
        raise DetbenchError(
            "the results name images by file, and several labelled ones are named "
            f"{first_few(twice)}"
        )
    return np.append(order, -1)[locate_typed(known[order], stems)]


def class_list(options: ImageOptions, truth: ImageLabels | None) -> Mapping[int, str] | None:
    path = options.of_yolo.names or options.of_yolo.gt_names
    return yolo.read_class_list(path) if path else truth and truth.class_list


def applied_layout(boxes: Boxes, options: ImageOptions, truth: ImageLabels | None) -> Layout:
    """The image size, if it is meant for the labels alone: they are fractions and these are not."""
    spent = truth and truth.takes_image_size and boxes["box2d"].max(initial=0) > LARGEST_FRACTION
    return Layout(image_size=options.image_size if spent else None)
