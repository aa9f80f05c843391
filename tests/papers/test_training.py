import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch.nn import functional as F

from pipelines.settings import read_settings
from popout.backbones.weights import locate
from popout.config import IMAGENET_MEAN, IMAGENET_STD, RESNET, PaperConfig
from popout.data.ingest import ingest_plain
from popout.data.sample import write_sample
from popout.papers.he.networks import Layout, Network
from popout.training import checkpoint
from popout.training.he.batches import NO_CLASS, Batches
from popout.training.he.stages import COMPARED, MAIN, train
from tests.imports import ROOT

PRESETS, CPU = read_settings(ROOT / "params.yaml").paper_train, torch.device("cpu")


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    write_sample(folder := tmp_path_factory.mktemp("sample") / "voc", 16)
    return ingest_plain(folder).training()


def tiny(preset, **changes):
    return replace(getattr(PRESETS, preset), **{"side": 16, "layers": 1, "batch": 6, "steps": (4, 3)} | changes)


def test_the_unified_network_reads_stacked_channels_with_a_copied_convolution():
    network, pretrained = Network(Layout("unified", 2, 32, 4)), load_file(locate(RESNET))
    network.trunk.start_from(pretrained)
    pixels = torch.randint(256, (3, 32, 32, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    stacked = (
        ((pixels / 255 - torch.tensor(IMAGENET_MEAN)) / torch.tensor(IMAGENET_STD))
        .permute(0, 3, 1, 2)
        .flatten(0, 1)[None]
    )
    expected = network.trunk(F.conv2d(stacked, torch.cat([pretrained["conv1.weight"]] * 3, 1) / 3, None, 2, 3))
    assert torch.allclose(
        network.pair_features(*network.encode_inputs(pixels[None, :2], pixels[2:])), expected, atol=1e-4
    )


@pytest.mark.parametrize("preset", ["short", "published"])
@pytest.mark.parametrize("stage", ["of_objects", "of_windows"])
def test_batches_have_their_share_of_positives(records, preset, stage):
    batch = getattr(Batches(records, tiny(preset, batch=50), PaperConfig()), stage)(3)
    assert batch.queries.shape == (50, 16, 16, 3) and batch.sets.shape[1:] == (3, 16, 16, 3)
    assert batch.same.sum() == {"short": 25, "published": 15}[preset]
    assert ((batch.classes[:, 0] == batch.classes[:, 1]) == batch.same).all()
    assert (batch.classes[:, 0] == NO_CLASS).any() == (stage == "of_windows")
    assert len(batch.sets) == {"short": 4, "published": 50}[preset]
    assert all(len(batch.classes[batch.chosen == i, 1].unique()) == 1 for i in range(len(batch.sets)))


@pytest.mark.parametrize("name", COMPARED)
def test_each_compared_network_trains_and_loads(records, name, tmp_path):
    curves = train(
        name, Batches(records, tiny("short", steps=(1, 1)), PaperConfig()), 0, CPU, tmp_path / "checkpoints", tmp_path
    )
    assert Network.load(tmp_path / f"{name}.safetensors").layout.exemplars == COMPARED[name]
    assert curves and np.isfinite([value for curve in curves.values() for _, value in curve]).all()


@pytest.mark.parametrize("preset", ["short", "published"])
@pytest.mark.parametrize("last", [2, 6])
def test_a_killed_run_resumes_and_ends_with_the_same_weights(records, preset, last, tmp_path, monkeypatch):
    def run(folder, most):
        batches, drawn = Batches(records, tiny(preset), PaperConfig()), []
        real = batches._batch
        batches._batch = lambda *given: drawn.append(1 / (most - len(drawn))) or real(*given)
        (tmp_path / folder).mkdir(exist_ok=True)
        curves = train(MAIN, batches, 0, CPU, tmp_path / folder / "checkpoints", tmp_path / folder)
        weights = [(tmp_path / folder / f"{name}.safetensors").read_bytes() for name in (MAIN, "stage1_only")]
        return len(drawn), json.dumps(curves), weights

    monkeypatch.setattr(checkpoint, "INTERVAL", 0)
    with pytest.raises(ZeroDivisionError):
        run("killed", last)
    (left, *resumed), (whole, *expected) = run("killed", 99), run("whole", 99)
    assert (left, whole) == (7 - last, 7) and resumed == expected
