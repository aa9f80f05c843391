"""The whole recipe of the region heads, for a few steps on generated scenes."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import popout
from popout import InputError
from popout.data.ingest import ingest_plain
from popout.data.sample import write_sample
from popout.io.manifest import BUNDLED, MANIFEST_FILE, REGIONS_FILE, Manifest
from popout.io.tensors import save_tensors
from popout.training.regions.recipe import train_region_heads
from popout.training.regions.schedule import RegionSchedule

SCHEDULE = RegionSchedule(
    **dict.fromkeys(("box_views", "box_round", "ranker_views", "ranker_round", "mask_images", "positive_weight"), 2),
    **dict.fromkeys(("box_steps", "ranker_steps", "snapper_steps", "mask_steps"), 4),
    **dict.fromkeys(("box_rate", "ranker_rate", "snapper_rate", "mask_rate"), 0.004),
    snapper_views=2,
)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """Generated scenes, with only the coins labelled, since each class costs five exemplars."""
    write_sample(folder := tmp_path_factory.mktemp("scenes"), 12)
    whole = ingest_plain(folder)
    records = [replace(r, instances=[i for i in r.instances if i.label == "coin"]) for r in whole.records]
    return replace(whole, records=records)


def train(model, datasets):
    config = replace(model.config, segmenter=replace(model.config.segmenter, view_pixels=256, min_snapped_score=0))
    detector, encoder = model._method.top_down.heads, model._method._encoder
    return train_region_heads(datasets, [4, 1], detector, encoder, config, SCHEDULE, 0)


def test_every_head_learns_and_a_model_can_use_them(model, dataset, park, cat, tmp_path):
    heads, curves = train(model, [dataset, dataset])
    assert {name.partition("/")[0] for name in curves} == {"regions", "ranker", "snapper", "masks"}
    assert all(np.shape(curve) == (4, 2) and np.isfinite(curve).all() for curve in curves.values())
    assert all(any(p.grad is not None and p.grad.any() for p in head.parameters()) for head in heads.children())
    assert not any(module.training for module in heads.modules())
    source = shutil.copytree(BUNDLED, tmp_path / "trained", ignore=shutil.ignore_patterns(MANIFEST_FILE))
    save_tensors(heads.state_dict(), source / REGIONS_FILE)
    Manifest.seal(source, "fast", model.manifest.encoder, model.config)
    scores = [one.find(park, cat, 0).boxes.scores.tolist() for one in (popout.load(source, "cpu"), model)]
    assert scores[0] and np.isfinite(scores[0]).all() and scores[0] != scores[1]


def test_a_domain_with_too_few_images_is_named(model, dataset):
    with pytest.raises(InputError, match="can't learn from few: no class has boxes in 4"):
        train(model, [dataset, replace(dataset, name="few", records=dataset.records[:3])])
