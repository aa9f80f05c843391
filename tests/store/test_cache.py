"""A cached value is never stale, and a damaged one is made again."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from popout.backbones.encoder import Encoder
from popout.backbones.precision import Precision
from popout.config import DINO, DINOV2, EncoderConfig
from popout.io import files
from popout.store.cache import Store
from popout.store.cached_encoder import CachedEncoder

PIXELS = np.random.default_rng(0).integers(0, 256, (112, 224, 3), np.uint8)  # Whole patches of 14 and of 16 pixels.


@given(st.binary(max_size=40), st.integers(0, 10_000), st.booleans())
def test_an_entry_with_a_changed_bit_or_cut_short_is_missing(tmp_path_factory, content, place, cut):
    store = Store(tmp_path_factory.mktemp("store"))
    store.write("abcd", content)
    assert store.read("abcd") == content and store.keys() == ["abcd"]
    stored = bytearray(store.path("abcd").read_bytes())
    stored[place // 8 % len(stored)] ^= 1 << place % 8
    store.path("abcd").write_bytes(store.path("abcd").read_bytes()[: place % len(stored)] if cut else stored)
    assert store.read("abcd") is None


def test_an_entry_under_another_name_is_missing(tmp_path):
    (store := Store(tmp_path)).write("ab01", b"features")
    store.path("ab01").rename(store.path("ab02"))
    assert "ab02" not in store


def test_other_code_gets_another_store(tmp_path, monkeypatch):
    def folder():
        return Store.for_computation(tmp_path, "weights", "float32", None, ["backbones"]).folder

    before = folder()
    shutil.copytree(files.PACKAGE / "backbones", tmp_path / "moved/backbones")
    monkeypatch.setattr(files, "PACKAGE", tmp_path / "moved")
    assert folder() == before
    (tmp_path / "moved/backbones/vit.py").write_text("changed")
    assert folder() != before


@pytest.fixture
def encode(tmp_path, monkeypatch):
    """Encode through a new encoder on one cache. Return the patches, and how many views the network was given."""
    counts, uncached = [], Encoder.__call__
    monkeypatch.setattr(Encoder, "__call__", lambda self, views: counts.append(len(views)) or uncached(self, views))

    def run(pixels=PIXELS, weights=DINOV2, config=None, floats=torch.float32):
        monkeypatch.setattr("popout.backbones.encoder.choose_precision", lambda _: Precision(floats))
        (features,) = CachedEncoder(weights, config or EncoderConfig(), torch.device("cpu"), tmp_path)([pixels])
        return features.patches, counts[-1]

    return run


def test_the_key_covers_pixels_weights_precision_and_configuration(encode):
    (first, encoded), (again, encoded_again) = encode(), encode()
    assert (encoded, encoded_again) == (1, 0) and torch.equal(first, again)
    for change in (
        {"pixels": PIXELS[::-1].copy()},
        {"pixels": PIXELS.reshape(224, 112, 3)},
        {"weights": DINO},
        {"floats": torch.bfloat16},
        {"config": replace(EncoderConfig(), heads=12)},
    ):
        patches, encoded = encode(**change)
        assert encoded == 1 and not torch.equal(patches, first)


def test_damaged_features_are_encoded_and_cached_again(encode, tmp_path):
    first, _ = encode()
    (entry,) = tmp_path.glob("*/*/*")
    entry.write_bytes(entry.read_bytes()[:-100] + bytes(100))
    patches, encoded = encode()
    assert encoded == 1 and torch.equal(patches, first) and encode()[1] == 0
