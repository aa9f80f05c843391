import io

import numpy as np
import pytest
from PIL import Image, ImageDraw
from safetensors.numpy import save_file
from skimage import data

from popout import ModelError
from popout.evaluation.leakage import TRAINING_IMAGES_FILE, Sketch, record_training_images, training_images

SCENE = Image.fromarray(data.coffee())


def jpeg(image, quality=75):
    image.save(content := io.BytesIO(), "JPEG", quality=quality)
    return content.getvalue()


def frame(x, side=14):
    """A fixed camera's view, in which only one small object moves."""
    ImageDraw.Draw(image := SCENE.copy()).rectangle((x, 350, x + side, 350 + side), fill="white")
    return image


@pytest.fixture
def model(tmp_path):
    for x in (20, 300):
        frame(x).save(tmp_path / f"secret_{x}.png")
    record_training_images(sorted(tmp_path.glob("*.png")), tmp_path / "model")
    return tmp_path / "model"


def test_copies_are_recognised(model):
    original = frame(20)
    copies = [original, jpeg(original), jpeg(original, 40), original.convert("L"), original.resize((1500, 1000))]
    copies += [jpeg(original.resize(size)) for size in ((300, 200), (416, 416))]
    assert [Sketch.of(copy).is_among(training_images(model)) for copy in copies] == [True] * len(copies)


def test_other_frames_of_a_fixed_camera_are_not(model):
    others = [frame(x) for x in (30, 100, 500)] + [SCENE, jpeg(frame(60)), frame(20, 40), Image.new("RGB", (1, 1))]
    assert not any(Sketch.of(other).is_among(training_images(model)) for other in others)


def test_the_record_is_small_has_no_names_and_is_carried_over(model, tmp_path):
    content = (model / TRAINING_IMAGES_FILE).read_bytes()
    assert len(content) < 2 * 256 + 200
    assert b"secret" not in content
    SCENE.save(tmp_path / "new.png")
    record_training_images([tmp_path / "new.png"], tmp_path / "next", start=model)
    assert all(Sketch.of(image).is_among(training_images(tmp_path / "next")) for image in (SCENE, frame(300)))


def test_stored_sketches_keep_their_meaning():
    ramp = np.add.outer(np.arange(64), 2 * np.arange(64)).astype(np.uint8)
    assert Sketch.of(ramp).values[:4].tolist() == [228, 21, 69, 240]


def test_a_model_without_a_record_knows_no_image_and_a_newer_record_is_refused(tmp_path):
    assert not Sketch.of(SCENE).is_among(training_images(tmp_path))
    save_file({"sketches": np.zeros((1, 256), np.uint8)}, tmp_path / TRAINING_IMAGES_FILE, {"version": "2"})
    with pytest.raises(ModelError, match="newer popout"):
        training_images(tmp_path)
