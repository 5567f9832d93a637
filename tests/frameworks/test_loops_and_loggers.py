"""Real tensors, data frames and experiment trackers."""

import mlflow
import pandas as pd
import pytest
import torch
from examples import TRAINING_PAGE, run_examples
from support import KITTI, MOT, close, squares
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.tensorboard import SummaryWriter
from torch_scenes import original, scene

import detbench


class Elsewhere(torch.Tensor):
    """Stands for a tensor on a GPU, which NumPy can read only after `cpu()`."""

    def numpy(self):
        raise TypeError("not on the CPU")

    def cpu(self):
        return self.as_subclass(torch.Tensor)


@pytest.mark.filterwarnings("ignore:.*more than .* detections")
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("iou_type", ["bbox", "segm"])
def test_the_evaluator_takes_any_tensor(iou_type, dtype):
    preds, target = scene(0, dtype=dtype)
    # Whole pixels keep a box's width exact in every type, and an area of 0 is meant literally.
    for each in preds + target:
        each["boxes"] = each["boxes"].round()
        each.pop("area", None), each.pop("iscrowd", None)
    grids = {"iou_thresholds": [0.5, 0.8], "rec_thresholds": [0.01 * n for n in range(101)]}
    expected = original(preds, target, iou_type=("bbox", "segm"), **grids)[f"{iou_type}_map"]
    evaluator = detbench.Evaluator("coco", iou_type=iou_type, iou_thresholds=[0.5, 0.8])
    for each in preds:
        each["masks"] = each["masks"][:, None].to(dtype)
        for name in ("boxes", "scores", "masks"):
            each[name] = each[name].requires_grad_().as_subclass(Elsewhere)
    ids = [torch.tensor([n]).as_subclass(Elsewhere) for n in range(8)]
    evaluator.update(ids[:4], target[:4], preds[:4])
    evaluator.update(torch.arange(4, 6), tuple(target[4:6]), preds[4:6])
    evaluator.update(ids[6], target[6], preds[6])
    evaluator.update(torch.tensor(7), target[7], preds[7])
    assert torch.tensor(evaluator.compute().metrics["all/AP"], dtype=torch.float32) == expected


def test_a_data_frame_goes_in_and_comes_out():
    corners = {"x1": [0, 200, None], "y1": 0, "x2": [100, 300, None], "y2": 100}
    frame = pd.DataFrame({"frame": ["a", "a", "b"], "class": ["cat", "dog", None], **corners})
    found = frame.assign(score=[0.9, 0.4, None]).astype({"class": "category"}).iloc[::-1]
    result = detbench.evaluate_coco(*map(detbench.Boxes.from_table, (frame, found)))
    assert result.signature["frames"] == 2
    objects = result.table("objects", cutoff=0.5).to_pandas()
    assert objects[["class", "outcome", "x1"]].to_numpy().tolist() == [
        ["cat", "match", 0],
        ["dog", "miss", 200],
    ]


@pytest.fixture(scope="module")
def scalars():
    names = ["..", "a b", "a_b", "all", "50% off/on", "é@(1)", "x" * 300]
    boxes = [(0, name, 200 * at) for at, name in enumerate(names)]
    results = [
        detbench.evaluate_kitti(*KITTI, slices=["distance=0,12.5"]),
        detbench.evaluate_mot(*MOT),
        detbench.evaluate_voc(squares(*boxes), squares(*[(*box, 1) for box in boxes])),
    ]
    found = {key: value for result in results for key, value in result.scalars().items()}
    assert len(found) == sum(v is not None for each in results for v in each.metrics.values())
    return found


def test_a_local_mlflow_store_takes_the_scalars(scalars, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mlflow.set_tracking_uri(f"sqlite:///{tmp_path}/mlflow.db")
    with mlflow.start_run() as run:
        mlflow.log_metrics(scalars, step=3)
        with pytest.raises(mlflow.MlflowException, match="Invalid value"):
            mlflow.log_metric("Car/3d/hard/AP_R40@distance=50+", 1)
    assert mlflow.get_run(run.info.run_id).data.metrics == scalars


def test_tensorboard_takes_the_scalars(scalars, tmp_path):
    with SummaryWriter(tmp_path) as writer:
        for key, value in scalars.items():
            writer.add_scalar(key, value, 3)
    events = EventAccumulator(str(tmp_path)).Reload()
    stored = {tag: events.Scalars(tag)[0].value for tag in events.Tags()["scalars"]}
    assert stored == close({key: torch.tensor(value).item() for key, value in scalars.items()})


def test_the_examples_run(tmp_path, monkeypatch):
    for name in ("DIR", "CACHE_DIR", "CONFIG_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path))
    run_examples(TRAINING_PAGE, tmp_path, monkeypatch)
    assert list(tmp_path.glob("wandb/offline-run-*/*.wandb"))
