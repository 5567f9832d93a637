"""Seeded batches of tensors, torchmetrics' own metric, and a Lightning run on two processes.

python torch_scenes.py FOLDER
"""

import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import torch
from torchmetrics.detection import mean_ap


def scene(seed, images=8, box_format="xyxy", dtype=torch.float32):
    """Predictions and targets with tied scores, crowds, stated areas and empty images."""
    rng = np.random.default_rng(seed)

    def side(corners, labels):
        masks = np.zeros((len(corners), 160, 160), bool)
        for each, (left, top, right, bottom) in zip(masks, corners.astype(int), strict=True):
            each[top:bottom, left:right] = True
            each[top : top + 9, left : left + 9] = False
        low, high = corners[:, :2], corners[:, 2:]
        halves = {"xyxy": (low, high), "xywh": (low, high - low)}
        boxes = np.hstack(halves.get(box_format, ((low + high) / 2, high - low)))
        tensors = {"boxes": torch.tensor(boxes, dtype=dtype), "labels": torch.tensor(labels)}
        return tensors | {"masks": torch.tensor(masks)}

    preds, target = [], []
    for _ in range(images):
        size = rng.choice([0, 3, 7])
        low = rng.integers(1, 4, (size, 2)) * 10.1
        corners = np.hstack([low, low + rng.choice([20, 30, 40, 100, 120], (size, 2))])
        labels = rng.choice([0, 2, 5], size)
        target.append(side(corners, labels))
        if rng.random() < 0.5:
            target[-1]["iscrowd"] = torch.tensor(rng.random(size) < 0.2).long()
            target[-1]["area"] = torch.tensor(rng.choice([0.0, 900, 9216], size))
        copies = rng.integers(size + 1, size=rng.choice([0, 6, 14], p=[0.1, 0.5, 0.4]))
        near = np.vstack([corners, [5, 5, 50, 50]])[copies]
        near[:, 2:] += rng.choice([0, 0, 4, 10], (len(copies), 2))
        preds.append(side(near, np.append(labels, 7)[copies]))
        preds[-1]["scores"] = torch.tensor(rng.integers(6, size=len(copies)) / 5, dtype=dtype)
    return preds, target


def _to_xywh(boxes, in_fmt, out_fmt):
    assert out_fmt == "xywh"
    a, b, c, d = boxes.unbind(-1)
    if in_fmt == "cxcywh":
        a, b, c, d = a - c / 2, b - d / 2, a + c / 2, b + d / 2
    return boxes if in_fmt == "xywh" else torch.stack([a, b, c - a, d - b], -1)


def original(preds, target, **options):
    """The result of torchmetrics' own class.

    It uses torchvision only to convert boxes, and the published torchvision does not load beside
    a CPU build of PyTorch, so that one function is supplied here.
    """
    sys.modules.setdefault("torchvision.ops", SimpleNamespace(box_convert=_to_xywh))
    with patch.object(mean_ap, "_TORCHVISION_AVAILABLE", True):
        metric = mean_ap.MeanAveragePrecision(**options)
    metric.update(preds, target)
    return metric.compute()


OPTIONS = {"iou_type": ("bbox", "segm"), "class_metrics": True}
# Five images leave the processes with unequal shares, and one leaves the second with none.
EPOCHS = (8, 5, 1)


def validate_on_two_processes(folder):
    import lightning

    from detbench.compat.torchmetrics import MeanAveragePrecision

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.metric, self.weight = MeanAveragePrecision(**OPTIONS), torch.nn.Linear(1, 1)

        def validation_step(self, image, _):
            if image < self.images:
                self.metric.update(*(side[image:][:1] for side in scene(0, self.images)))

        def on_validation_epoch_end(self):
            found = self.metric.compute()
            self.log("map", found["bbox_map"], sync_dist=True)
            torch.save(found, folder / f"{self.images}-{self.global_rank}.pt")
            self.metric.reset()

    quiet = {"logger": False, "enable_progress_bar": False, "default_root_dir": folder}
    trainer, model = (
        lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", **quiet),
        Model(),
    )
    for model.images in EPOCHS:
        trainer.validate(model, torch.utils.data.DataLoader(range(8), batch_size=None))


if __name__ == "__main__":
    validate_on_two_processes(Path(sys.argv[1]))
