"""Models of format 2, which has no config.json, keep opening and give what popout 0.2 gave.

The models are written here, without popout, from the names and shapes of that format's tensors and seeded values.
"""

import json
import zlib
from hashlib import sha256
from pathlib import Path

import faiss
import numpy as np
import pytest
from safetensors.numpy import save_file
from scipy.special import logit

import popout
from popout.training.bottom_up.adapt import adapt

TENSORS = json.loads(Path(__file__).with_name("format_2_tensors.json").read_bytes())
ENCODER = {
    "repository": "timm/vit_small_patch14_reg4_dinov2.lvd142m",
    "sha256": "dca70548ecd7b03ffba6172c4db403014511b5ee6073f9fca72ba9e6e602a25d",
}
LAYOUT = {"architecture": "unified", "exemplars": 4, "side": 16, "layers": 1}
PAPER = {"neighbours": 9, "sift_weight": 0.2, "salient": 0.5, "segment_scale": 90.0, "words": 32, "overlap": 0.4}
# What `predictions` returned under popout 0.2.
RELEASED = {
    "fast": [-1.1251, 0.7528, 0.8065, 0.0, 0.0, 1.0, 1.0],
    "paper": [-0.0175, -0.0098, 1.0, 0.1289, 0.1, 0.0, 0.5, 0.55],
}


def seeded_tensor(name, dtype, *shape):
    values = np.random.default_rng(zlib.crc32(name.encode())).normal(size=shape)
    if dtype.startswith("int"):
        return np.asarray(np.clip(30 * values, -127, 127), dtype)
    if name.endswith("running_var") or (name.endswith("weight") and len(shape) == 1):
        return (1 + 0.1 * values).astype(dtype)
    return np.asarray(values / (np.prod(shape[1:]) ** 0.5 if len(shape) > 1 else 10)).astype(dtype)


def write_format_2(folder, method):
    for file, tensors in TENSORS[method].items():
        values = {name: seeded_tensor(name, *layout) for name, layout in tensors.items()}
        save_file(values, folder / f"{file}.safetensors", {"layout": json.dumps(LAYOUT)} if method == "paper" else None)
    if method == "paper":
        (folder / "paper.json").write_text(json.dumps(PAPER | {"windows": "sliding", "proposals": 300}))
    else:
        index = faiss.IndexFlatIP(384)
        index.add(seeded_tensor("embeddings", "float32", 6, 384))
        faiss.write_index(index, str(folder / "corpus.faiss"))
    files = {file.name: sha256(file.read_bytes()).hexdigest() for file in folder.iterdir()}
    manifest = {"format": "popout-model", "version": 2, "method": method, "files": files}
    (folder / "manifest.json").write_text(json.dumps(manifest | {"encoder": ENCODER if method == "fast" else None}))


def predictions(model, image, exemplar):
    scene, concept = model.encode(image), model.concept([exemplar])
    found, discovered = model.find(scene, concept, 1), model.discover(scene, 1, 0)
    box = discovered.boxes.xyxy[0] / (image.size * 2)
    scores = logit([model.identify(scene, concept), found.score]) / 10  # Random heads give nearly 0 or 1.
    if model.manifest.method == "fast":  # Its `find` now depends on the bundled region heads too.
        assert 0 <= found.score <= 1
        scores = scores[:1]
    return [*scores, discovered.score, discovered.saliency.mean(), *box]


@pytest.mark.parametrize("method", TENSORS)
def test_a_model_of_format_2_gives_what_it_gave(method, park, photos, tmp_path, monkeypatch):
    monkeypatch.setenv("POPOUT_PRECISION", "float32")
    write_format_2(tmp_path, method)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    assert predictions(popout.load(tmp_path, "cpu"), park, photos["chelsea"]) == pytest.approx(
        RELEASED[method], abs=2e-3
    )
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_indexing_a_paper_model_of_format_2_keeps_its_settings_and_network(park, cat, tmp_path):
    (tmp_path / "old").mkdir()
    write_format_2(tmp_path / "old", "paper")
    park.save(tmp_path / "park.png")
    adapt([tmp_path / "park.png"], tmp_path / "new", tmp_path / "old", "cpu", pytest.fail)
    old, new = (popout.load(tmp_path / name, "cpu") for name in ("old", "new"))
    assert PAPER.items() < vars(new.config.paper).items() and new.identify(park, cat) == old.identify(park, cat)
