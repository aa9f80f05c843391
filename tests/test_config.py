"""A saved model runs by its own configuration, and by nothing else."""

import json
from dataclasses import fields, replace

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional as F

import popout
from popout.backbones.encoder import Encoder
from popout.config import EncoderConfig, ModelConfig, PretrainedWeights
from popout.io.files import file_sha256
from popout.io.manifest import BUNDLED, PAPER, TOP_DOWN_FILE, Manifest
from popout.modeling.top_down import TopDown
from tests.models import reconfigured

SMALL_VIT = EncoderConfig(depth=2, heads=4, width=64, intermediate_block=0, affinity_heads=((0, 3), (1, 1)))
# The names of a block's tensors in timm, and in torch's own transformer layer.
BLOCK_NAMES = {
    "attn.qkv.": "self_attn.in_proj_",
    "attn.proj.": "self_attn.out_proj.",
    "mlp.fc1.": "linear1.",
    "mlp.fc2.": "linear2.",
    "norm1.": "norm1.",
    "norm2.": "norm2.",
}


def predictions(model, image, concept):
    scene = model.encode(image)
    return model.find(scene, concept, 0.1).to_dict(), model.discover(scene).to_dict()


@pytest.fixture(scope="module")
def usual(model, park, cat):
    return predictions(model, park, cat)


def test_a_field_changes_the_predictions_of_its_own_verb(model, usual, park, cat, tmp_path):
    changed = reconfigured(BUNDLED, tmp_path / "model", discovery={"vote_share": 1.0})
    found, discovered = predictions(changed, park, cat)
    assert found == usual[0] and discovered != usual[1]
    assert changed.manifest.fingerprint != model.manifest.fingerprint


def test_other_defaults_change_no_saved_model(usual, park, cat, monkeypatch):
    paper, before = popout.load("paper", "cpu").discover(park).to_dict(), ModelConfig()
    for section in (field.type for field in fields(ModelConfig)):
        halved = {f.name: f.default / 2 if isinstance(f.default, float) else f.default for f in fields(section)}
        monkeypatch.setattr(section.__init__, "__defaults__", tuple(halved.values()))
        for name, value in halved.items():
            monkeypatch.setattr(section, name, value)
    monkeypatch.setattr(ModelConfig.__init__, "__defaults__", tuple(field.type() for field in fields(ModelConfig)))
    assert ModelConfig().discovery.vote_share == before.discovery.vote_share / 2
    assert predictions(popout.load(device="cpu"), park, cat) == usual
    assert popout.load("paper", "cpu").discover(park).to_dict() == paper


def test_a_configuration_survives_being_saved():
    config = replace(ModelConfig(), encoder=SMALL_VIT)
    assert ModelConfig.from_dict(json.loads(config.to_json())) == config


def test_a_missing_field_is_refused_and_not_filled_in(tmp_path):
    stored = json.loads((PAPER / "config.json").read_bytes())
    del stored["paper"]["stride"]
    (tmp_path / "config.json").write_text(json.dumps(stored))
    with pytest.raises(popout.ModelError, match=r"config\.json.*stride"):
        Manifest.read(PAPER).config(tmp_path)


@pytest.fixture
def small_vit(tmp_path, monkeypatch):
    """A random ViT's checkpoint, and a function that runs it on 32 x 32 pixels with torch's own layers."""
    torch.manual_seed(0)
    options = {"dropout": 0, "activation": "gelu", "layer_norm_eps": 1e-6, "batch_first": True, "norm_first": True}
    blocks = [nn.TransformerEncoderLayer(64, 4, 128, **options) for _ in range(2)]
    embed, positions, token = nn.Conv2d(3, 64, 8, 8), torch.randn(1, 16, 64), torch.randn(1, 1, 64)
    tensors = {"pos_embed": positions, "cls_token": token, "norm.weight": torch.ones(64), "norm.bias": torch.zeros(64)}
    tensors |= embed.state_dict(prefix="patch_embed.proj.")
    for number, block in enumerate(blocks):
        block.self_attn.in_proj_weight.data *= 2  # Sharper attention makes the heads matter.
        for timms, torchs in BLOCK_NAMES.items():
            tensors |= {
                f"blocks.{number}.{timms}{part}": block.state_dict()[torchs + part] for part in ("weight", "bias")
            }
    save_file(tensors, tmp_path / "model.safetensors")
    monkeypatch.setenv("POPOUT_WEIGHTS", str(tmp_path))

    @torch.no_grad()
    def reference(pixels):
        image = (torch.tensor(pixels) / 255 - torch.tensor(SMALL_VIT.pixel_mean)) / torch.tensor(SMALL_VIT.pixel_std)
        tokens = torch.cat([token, embed(image.permute(2, 0, 1)[None]).flatten(2).mT + positions], 1)
        return F.layer_norm(nn.Sequential(*blocks)(tokens), [64])[0, 1:]

    return PretrainedWeights("tests/small", file_sha256(tmp_path / "model.safetensors")), reference


@pytest.mark.parametrize("precision", ["float32", "auto"])
def test_a_vit_of_another_width_and_head_count_runs_by_its_configuration(small_vit, precision, monkeypatch):
    monkeypatch.setenv("POPOUT_PRECISION", precision)
    (weights, reference), pixels = small_vit, np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)

    def error(config):
        (features,) = Encoder(weights, config, torch.device("cpu"))([pixels])
        return (features.patches.flatten(0, 1) - reference(pixels)).abs().mean()

    assert error(SMALL_VIT) < (0.001 if precision == "float32" else 0.03) < 0.1 < error(replace(SMALL_VIT, heads=8))
    with pytest.raises(popout.ModelError, match="2 blocks of 64 channels"):
        error(EncoderConfig())


def test_a_whole_model_runs_on_that_vit(small_vit, park, photos, tmp_path):
    config = replace(ModelConfig(), encoder=SMALL_VIT)
    (folder := tmp_path / "model").mkdir()
    save_file(TopDown(config).state_dict(), folder / TOP_DOWN_FILE)
    Manifest.seal(folder, "fast", small_vit[0], config)
    model = popout.load(folder, "cpu")
    found = model.find(park, model.concept([photos["chelsea"]]), 0)
    assert 0 <= found.score <= 1 and len(found.boxes) and np.isfinite(found.saliency).all()
    assert model.describe(park, found.boxes.xyxy).shape == (len(found.boxes), 64)
