import hashlib
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance

from popout import InputError
from popout.data.ingest import Splitting, ingest
from popout.data.splits import NEAR, draw, load_splits, thumbnail


def clips(seed, lengths, spread=0.1):
    """Thumbnails, the hashes of their images, and the clip that each is a frame of."""
    random, clip = np.random.default_rng(seed), np.repeat(np.arange(len(lengths)), lengths)
    vectors = random.normal(size=(len(lengths), 256))[clip] + spread * random.normal(size=(len(clip), 256))
    keys = [hashlib.sha256(vector.tobytes()).hexdigest() for vector in vectors]
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True), np.array(keys), clip


@given(st.integers(0, 999), st.lists(st.integers(1, 4), min_size=4, max_size=30))
def test_frames_stay_together_and_more_images_move_none(seed, lengths):
    vectors, keys, clip = clips(seed, lengths)
    first = np.random.default_rng(seed).random(len(clip)) < 0.6
    first[np.unique(clip, return_index=True)[1][:3]] = True
    before = draw(vectors[first], keys[first].tolist(), 0.3, {})
    after = draw(vectors, keys.tolist(), 0.3, before)
    assert before.items() <= after.items() and set(before.values()) == {"train", "val"}
    assert all(len({after[key] for key in keys[clip == number]}) == 1 for number in range(len(lengths)))


def test_a_frame_between_the_two_sides_joins_neither():
    angles = np.array([0, 0.2, 0.4, 2, 3])
    sides = draw(np.stack([np.cos(angles), np.sin(angles)], 1), list("abcde"), 0.3, {"a": "val", "c": "train"})
    assert "b" not in sides and (sides["a"], sides["c"]) == ("val", "train")


def test_a_fixed_camera_still_gets_both_sides():
    vectors, keys, _ = clips(0, [100], spread=0.15)
    assert 10 < list(draw(vectors, keys.tolist(), 0.2, {}).values()).count("val") < 30


def test_what_counts_as_a_near_duplicate(photos):
    image = photos["coffee"]
    image.save(saved := io.BytesIO(), "JPEG", quality=20)
    copies = [Image.open(saved), image.resize((200, 150)), ImageEnhance.Brightness(image).enhance(0.7)]
    copies.append(image.crop((8, 5, image.width, image.height)))
    assert all(thumbnail(image) @ thumbnail(copy) > NEAR[0] for copy in copies)
    assert all(thumbnail(image) @ thumbnail(other) < NEAR[0] for other in photos.values() if other is not image)


def test_a_folder_remembers_its_draw(photos, tmp_path):
    def add(shift):
        for name, image in photos.items():
            image.crop((shift, 0, image.width, image.height)).save(folder / f"{name}-{shift}.png")
            (folder / f"{name}-{shift}.txt").write_text("0 0.5 0.5 0.2 0.2")
        dataset, _ = ingest("test", folder, "auto", None, Splitting(0.4, memory=tmp_path / "sides.json"), [])
        return {(record.path.rpartition("-")[0], record.split) for record in dataset.records}

    (folder := tmp_path / "set").mkdir()
    (folder / "classes.txt").write_text("thing")
    assert add(0) == add(1) == add(2)
    (tmp_path / "sides.json").write_text('{"version": 2}')
    with pytest.raises(InputError, match="newer popout"):
        load_splits(tmp_path / "sides.json")
