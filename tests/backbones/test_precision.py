"""One model gives the same answers, within docs/results.md's tolerance, in every arithmetic and on every device."""

import io
import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.nn import functional as F

import popout
from popout.backbones.int8 import AFTER_GELU, SIGNED, Int8Linear, NormedInt8Linear, is_exact
from popout.backbones.layers import RotatedLayers, rotated
from popout.backbones.precision import choose_precision
from popout.structures.boxes import iou


def assert_close(found, expected):
    assert found.score == pytest.approx(expected.score, abs=0.05)
    assert np.abs(found.saliency - expected.saliency).mean() < 0.01
    assert iou(found.boxes.xyxy[:1], expected.boxes.xyxy[:1]) > 0.85


@pytest.mark.skipif(not is_exact(), reason="needs AVX2")
@given(st.integers(1, 70), st.sampled_from([SIGNED, AFTER_GELU]))
def test_an_int8_layer_is_as_close_for_faint_tokens_as_for_loud_ones(count, zero):
    random = torch.Generator().manual_seed(count)
    weight, x = torch.randn(48, 96, generator=random), torch.randn(count, 96, generator=random)
    x = x * torch.logspace(0, 3, count)[:, None]
    x, layer = F.gelu(x) if zero == AFTER_GELU else x, Int8Linear(weight, weight[:, 0], zero)
    expected = F.linear(x, weight, weight[:, 0])
    assert ((layer(x.clone()) - expected).norm(dim=1) < 0.03 * expected.norm(dim=1)).all()
    assert torch.equal(layer(x.clone())[-1:], layer(x[-1:].clone())) and torch.equal(layer(0 * x)[0], weight[:, 0])


@pytest.mark.skipif(not is_exact(), reason="needs AVX2")
@given(st.integers(0, 1000))
def test_the_largest_codes_overflow_no_sum(seed):
    weight = torch.randn(48, 96, generator=torch.Generator().manual_seed(seed)).sign()
    found = Int8Linear(weight, torch.zeros(48))(torch.ones(5, 96))
    assert torch.allclose(found, weight.sum(1), rtol=0.01, atol=1e-3)


@given(st.integers(0, 383))
def test_rotation_spreads_a_loud_channel_and_keeps_angles_and_means(loud):
    tokens = torch.randn(5, 384, generator=torch.Generator().manual_seed(loud)) + 3
    tokens[:, loud] = 500
    turned = rotated(tokens)
    assert torch.allclose(turned @ turned.T, tokens @ tokens.T) and torch.allclose(turned.mean(1), tokens.mean(1))
    assert F.layer_norm(turned, [384]).abs().max() < 2 < 19 < F.layer_norm(tokens, [384]).max()


@pytest.mark.skipif(not is_exact(), reason="needs AVX2")
@pytest.mark.parametrize("gelu", [False, True])
def test_a_normed_int8_layer_is_close_despite_a_loud_channel(gelu):
    random = torch.Generator().manual_seed(0)
    weight, x, (scale, shift) = (torch.randn(rows, 384, generator=random) for rows in (48, 70, 2))
    x[:, 7] = 30
    expected = F.linear(F.layer_norm(x, [384], scale, shift), weight, weight[:, 0])
    expected, layer = (
        F.gelu(expected) if gelu else expected,
        RotatedLayers(int8=True).read((scale, shift), (weight, weight[:, 0]), gelu),
    )
    assert ((layer(rotated(x)) - expected).norm(dim=1) < 0.025 * expected.norm(dim=1)).all()
    assert torch.equal(layer(rotated(x))[-1:], layer(rotated(x)[-1:]))


@pytest.mark.skipif(not is_exact(), reason="needs AVX2")
def test_a_value_past_the_range_saturates_and_keeps_its_sign():
    spikes = torch.eye(384)[:1] * torch.tensor([[1.0], [-1]])
    assert NormedInt8Linear(spikes[:1], torch.zeros(1), False)(spikes)[:, 0].tolist() == pytest.approx(
        [4, -4], abs=0.05
    )


def test_the_fastest_arithmetic_agrees_with_float32(model, park, cat, monkeypatch):
    ours = model.find(park, cat), model.discover(park)
    monkeypatch.setenv("POPOUT_PRECISION", "float32")
    exact = popout.load(device="cpu")
    assert_close(ours[0], exact.find(park, cat))
    assert_close(ours[1], exact.discover(park))
    monkeypatch.setenv("POPOUT_PRECISION", "int4")
    with pytest.raises(popout.InputError, match="POPOUT_PRECISION"):
        popout.load()


@pytest.mark.skipif(str(choose_precision(torch.device("cpu"))) != "int8-float32", reason="holds for that precision")
def test_the_thread_count_changes_no_feature(park):
    usual, found = torch.get_num_threads(), []
    try:
        for threads in (1, 2):
            torch.set_num_threads(threads)
            scene = popout.load(device="cpu").encode(park)
            found.append([scene.features(view).patches for view in (scene.whole, scene.as_crop)])
    finally:
        torch.set_num_threads(usual)
    assert all(map(torch.equal, *found, strict=True))


def test_a_cpu_without_avx512_agrees(model, park, cat, tmp_path):
    park.save(tmp_path / "park.png")
    cat.save(tmp_path / "cat.concept")
    older = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}
    command = [sys.executable, "-m", "popout", "find", "park.png", "--concept", "cat.concept", "--json"]
    found = json.loads(subprocess.check_output([*command, "--device", "cpu"], cwd=tmp_path, env=os.environ | older))
    expected = model.find(park, cat)
    assert found["score"] == pytest.approx(expected.score, abs=0.05)
    assert iou(np.array([found["boxes"][0]["xyxy"]]), expected.boxes.xyxy[:1]) > 0.85


@pytest.mark.parametrize("orientation", [1, 6])
def test_a_large_jpeg_is_decoded_small_and_agrees_with_its_array(model, park, cat, orientation):
    (exif := Image.Exif())[0x0112] = orientation
    stored = park.resize((3001, 2250)).rotate(90 * (orientation == 6), expand=True)
    stored.save(file := io.BytesIO(), "JPEG", quality=90, exif=exif)
    found = model.find(scene := model.encode(file.getvalue()), cat)
    assert "rgb" not in vars(scene.raster) and found.saliency.shape == (2250, 3001)
    assert_close(found, model.find(np.asarray(scene.raster.rgb), cat))
    with pytest.raises(popout.InputError, match="can't be read"):
        model.find(file.getvalue()[:-5000], cat)
