from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from popout import InputError
from popout.io.crops import CropWriter, folder_name
from popout.io.folders import images_in
from popout.structures.masks import Masks
from tests.videos import frame_result

BOXES = [[10, 10, 30, 30], [50, 10, 90, 40]]


def written(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.png"))


def test_a_crop_is_transparent_and_blank_outside_its_mask():
    left_half = np.array([[[1, 1, 0, 0]]] * 2)
    result = replace(frame_result(0, BOXES), segment=lambda xyxy: Masks.of(left_half, xyxy, xyxy, (321, 181)))
    crop = np.asarray(result.crop(1))
    assert crop.shape == (30, 40, 4) and (crop[:, :20] == (128, 128, 128, 255)).all() and not crop[:, 20:].any()
    assert np.asarray(replace(result, segment=None).crop(1)).all()


@given(st.text(max_size=300), st.text("./%2Ea ", max_size=4), st.text("./%2Ea ", max_size=4))
def test_any_class_gets_one_visible_folder_of_its_own(name, a, b):
    folder = folder_name(name)
    assert Path(folder).parts == (folder,) and not folder.startswith(".") and len(folder.encode()) <= 255
    assert (folder_name(a) == folder_name(b)) == (a == b)


def test_a_second_run_replaces_an_images_crops_and_keeps_other_files(tmp_path):
    CropWriter(tmp_path, ["cat", "../dog"], []).add(Path("sub/a.mp4"), frame_result(7, BOXES, [0, 1]))
    assert written(tmp_path) == ["%2E.%2Fdog/sub/a.mp4_000007_2.crop.png", "cat/sub/a.mp4_000007_1.crop.png"]
    (tmp_path / "cat/mine.png").touch()
    CropWriter(tmp_path, ["cat", "../dog"], []).add(Path("sub/a.mp4"), frame_result(7, BOXES[:1], [1]))
    assert written(tmp_path) == ["%2E.%2Fdog/sub/a.mp4_000007_1.crop.png", "cat/mine.png"]


def test_a_tracked_object_gets_its_best_view_in_its_last_class(tmp_path):
    CropWriter(tmp_path, ["cat"], []).add(Path("a.mp4"), replace(frame_result(0, BOXES), tracks=np.array([8, 9])))
    writer = CropWriter(tmp_path, ["cat", "dog"], [])
    for number, (score, label) in enumerate([(0.6, 0), (0.9, 0), (0.7, 1)]):
        result = replace(frame_result(number, [[0, 0, 10 + number, 10]], [label]), tracks=np.array([4]))
        result.boxes.scores[0] = score
        writer.add(Path("a.mp4"), result)
    assert written(tmp_path) == ["dog/a.mp4_track4.crop.png"] and Image.open(*tmp_path.rglob("*.png")).width == 11


def test_crops_inside_the_input_folder_are_read_only_when_named(tmp_path):
    CropWriter(tmp_path / "crops", ["cat"], [tmp_path]).add(Path("a.mp4"), frame_result(0, BOXES))
    (tmp_path / "crops/mine.png").touch()
    assert [path.name for path in images_in(tmp_path)] == ["mine.png"] and len(list(images_in(tmp_path / "crops"))) == 3
    with pytest.raises(InputError, match="another folder"):
        CropWriter(tmp_path, ["cat"], [tmp_path])
