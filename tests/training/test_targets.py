from types import SimpleNamespace

import numpy as np
import torch
from torch.nn import functional as F

from popout.data.augmentation import jittered_crop
from popout.data.dataset import Dataset, Record
from popout.data.mining import exemplars, mine
from popout.io.labels.entry import Instance
from popout.structures.grid_boxes import cell_coverage
from popout.training.top_down.targets import masks_from_boxes


def two_materials():
    """A 12 x 12 grid of one material, with a triangle of another."""
    torch.manual_seed(0)
    shape = torch.zeros(12, 12, dtype=torch.bool)
    shape[3:9, 3:9] = torch.ones(6, 6).tril().bool()
    return shape, torch.eye(64)[shape.long()] + 0.03 * torch.randn(12, 12, 64)


def test_background_in_a_box_is_not_the_object():
    shape, grid = two_materials()
    masks = masks_from_boxes(
        F.normalize(grid.flatten(0, 1)), cell_coverage(torch.tensor([[3.0, 3, 9, 9]]), 12, 12), ["x"]
    )
    assert torch.equal(masks.view(12, 12) > 0.5, shape)


def test_jitter_follows_its_seed(photos):
    a, b, c = (np.asarray(jittered_crop(photos["coffee"], (168, 16, 412, 300), seed)) for seed in (1, 2, 1))
    assert a.shape == (284, 244, 3) and np.array_equal(a, c) and not np.array_equal(a, b)


def test_mining_keeps_compact_things_and_not_the_backdrop(tmp_path):
    torch.manual_seed(0)
    scenes, records = {}, []
    for i in range(40):
        materials = torch.zeros(14, 14, dtype=torch.long) + i % 2
        materials[i % 5 : i % 5 + 4, 3:9] = 2
        scenes[f"{i:02}"] = SimpleNamespace(patches=torch.eye(32)[materials] + 0.02 * torch.randn(14, 14, 32))
        records.append(Record("", f"{i:02}", "", 140, 140, "train", []))
    mined = mine(records, scenes, 9, tmp_path)
    assert [[i.xyxy for i in r.instances] for r in mined] == [
        [(30, i % 5 * 10, 90, i % 5 * 10 + 40)] for i in range(40)
    ]
    assert len({r.instances[0].label for r in mined}) == 1 and len(exemplars(mined)) == 20


def test_held_out_classes_are_background_to_training():
    cow, dog = (Instance(label, (0, 0, 5, 5), False) for label in ("cow", "dog"))
    dataset = Dataset("", [Record("", "", "", 9, 9, "train", [cow, dog])], [], [], ["cow"])
    assert dataset.training()[0].instances == [dog]
