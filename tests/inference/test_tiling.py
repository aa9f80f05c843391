"""Small and crowded objects, on scenes composed here."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from popout import InputError
from popout.config import EncoderConfig, TilingConfig
from popout.evaluation.metrics import RankingAccumulator
from popout.inference.top_down.detections import DetectorMaps
from popout.inference.top_down.tile_choice import can_stop, hinted_tiles
from popout.inference.top_down.view_plan import plan_views
from popout.inference.views import PatchScene
from popout.structures.boxes import iou
from popout.structures.raster import Raster
from popout.structures.tiles import plan_levels, surroundings

CONFIG = TilingConfig()


@given(st.integers(1, 15_000), st.integers(1, 15_000), st.floats(1, 500))
def test_each_level_lies_inside_the_image_and_covers_all_of_it(width, height, size):
    for level in plan_levels(width, height, size, CONFIG):
        assert all(0 <= x0 < x1 <= width and 0 <= y0 < y1 <= height for x0, y0, x1, y1 in level)
        # The tiles' edges cut the image into rectangles, each of which some tile must hold.
        xs, ys = (np.unique([0, end, *np.array(level)[:, axis::2].flat]) for axis, end in enumerate((width, height)))
        covered = np.zeros((len(xs) - 1, len(ys) - 1), bool)
        for x0, y0, x1, y1 in level:
            covered[slice(*xs.searchsorted([x0, x1])), slice(*ys.searchsorted([y0, y1]))] = True
        assert covered.all()


def test_a_search_of_too_many_tiles_is_refused():
    with pytest.raises(InputError, match=r"vast.png would take [\d,]+ tiles, and the limit is 25,000"):
        plan_views(SimpleNamespace(size=(80_000, 4000), name="vast.png"), 5, CONFIG)
    assert plan_views(SimpleNamespace(size=(16_000, 12_500), name="large.png"), 5, CONFIG)


@given(st.integers(0, 900), st.integers(0, 600), st.integers(1, 900), st.integers(1, 100))
def test_surroundings_hold_their_box(x, y, width, height):
    x0, y0, x1, y1 = surroundings((x, y, x + width, y + height), 1800, 700, CONFIG)
    assert 0 <= x0 <= x and x + width <= x1 <= 1800 and 0 <= y0 <= y and y + height <= y1 <= 700


def test_ordinary_photographs_get_no_tiles():
    assert plan_levels(500, 375, 60, CONFIG) == plan_levels(4000, 3000, 500, CONFIG) == []


@given(st.integers(400, 900), st.integers(400, 900), st.integers(1, 12), st.integers(0, 1000))
def test_every_hint_is_shown_whole_at_the_zoom_of_its_tile(width, height, count, seed):
    random, side = np.random.default_rng(seed), 0.035 * (width * height) ** 0.5
    scene = PatchScene(Raster(Image.new("RGB", (width, height)), None, ""), SimpleNamespace(config=EncoderConfig()))
    tiles, shape = plan_views(scene.raster, side, CONFIG)[0], scene.shape(scene.whole)
    corners = random.uniform(0, (width - side, height - side), (count + 1, 2))
    xyxy, scores = np.hstack([corners, corners + side]), np.r_[random.uniform(0.06, 1, count), 0.001]
    maps = DetectorMaps(scene.whole, None, np.zeros((1, *shape)), None, scores, scene.whole.to_cells(xyxy, shape))
    chosen = hinted_tiles(scene, tiles, [maps], side, CONFIG)
    windows = np.array([view.window for view in chosen])
    shown = ((windows[:, None, :2] <= xyxy[:, :2] + 1) & (xyxy[:, 2:] - 1 <= windows[:, None, 2:])).all(2)
    assert len(chosen) <= count and shown.any(0)[:-1].all() and shown[0, scores.argmax()]
    assert windows.min() >= 0 and (windows[:, 2:] <= (width, height)).all()
    assert [scene.cell_side(view) for view in chosen] == pytest.approx([scene.cell_side(tiles[0])] * len(chosen), 0.02)
    assert hinted_tiles(scene, tiles, [maps], side / 2, CONFIG) is None


def with_coins(image, photos, boxes):
    coin, outline = photos["coins"].crop((306, 16, 364, 72)), Image.new("L", (58, 56))
    ImageDraw.Draw(outline).ellipse((0, 0, 57, 55), 255)
    coin.putalpha(outline)
    for i, (x0, y0, x1, y1) in enumerate(boxes.tolist()):
        piece = coin.rotate(37 * i).resize((x1 - x0, y1 - y0))
        image.paste(piece, (x0, y0), piece)
    return image


def f1(found, true):
    ranking = RankingAccumulator()
    ranking.add_boxes(found.boxes, true, np.zeros(len(true), bool))
    return ranking.f1()


def test_small_objects_in_a_large_frame_get_one_box_each(model, photos):
    random = np.random.default_rng(0)
    corners = np.mgrid[40:1200:170, 40:660:170].reshape(2, -1).T + random.integers(0, 50, (28, 2))
    true = np.hstack([corners, corners + random.integers(20, 31, (28, 1))])
    frame = with_coins(photos["rocket"].resize((1280, 720)), photos, true)
    found = model.find(frame, model.concept([(frame, box) for box in true[:4]]))
    assert f1(found, true) > 0.9 and (iou(found.boxes.xyxy, true) > 0.2).sum(0).max() == 1
    assert found.saliency.shape == (720, 1280) and found.saliency.mean() < 0.05


@pytest.mark.parametrize("boxed", [True, False])
def test_two_hundred_touching_objects(model, photos, boxed):
    corners = np.mgrid[0:20, 0:10].reshape(2, -1).T * 36 + 20
    true = np.hstack([corners, corners + 36])
    tray = with_coins(Image.new("RGB", (760, 400), (40, 70, 50)), photos, true)
    like = [(tray, box) if boxed else tray.crop(box) for box in true[[0, 55, 123]].tolist()]
    assert f1(model.find(tray, model.concept(like)), true) > 0.9


def test_empty_tiles_of_a_large_frame_are_skipped(model, photos, monkeypatch):
    corners = np.array([[130, 90], [1900, 700], [1000, 1300], [2300, 1500]])
    true = np.hstack([corners, corners + 28])
    first = with_coins(photos["coffee"].resize((2400, 1600)), photos, true[:2] + 40)
    scene = model.encode(with_coins(photos["rocket"].resize((2400, 1600)), photos, true))
    searcher, searched = model._method.top_down, []
    start = searcher._ranker.start
    monkeypatch.setattr(searcher._ranker, "start", lambda views, sought: searched.extend(views) or start(views, sought))
    assert f1(model.find(scene, model.concept([(first, box) for box in true[:2] + 40])), true) > 0.85
    assert len(searched) < sum(map(len, plan_levels(2400, 1600, 28, CONFIG))) / 3


@pytest.mark.parametrize("upright", [False, True])
def test_a_panorama_is_searched_from_end_to_end(model, photos, upright):
    true = np.array([[x, 60, x + 90, 150] for x in (15, 950, 1890)])
    strip = with_coins(photos["rocket"].resize((2000, 220)), photos, true)
    if upright:
        strip, true = strip.transpose(Image.Transpose.TRANSPOSE), true[:, [1, 0, 3, 2]]
    found = model.find(strip, model.concept([photos["coins"].crop((19, 234, 74, 288))]), 0.05)
    assert iou(true, found.boxes.xyxy[:3]).max(1, initial=0).min() > 0.5


@pytest.mark.parametrize(("drawn_on", "searched"), [(1, 4), (4, 1)])
def test_a_thumbnail_and_its_original_can_stand_for_each_other(model, photos, drawn_on, searched):
    corners = np.mgrid[20:360:85, 20:240:85].reshape(2, -1).T
    true = np.hstack([corners, corners + 24])
    original = with_coins(photos["rocket"].resize((1440, 960)), photos, 4 * true)
    images = {1: original.resize((360, 240)), 4: original}
    concept = model.concept([(images[drawn_on], drawn_on * box) for box in true[[0, 7]]])
    assert f1(model.find(images[searched], concept), searched * true) > 0.85


@given(st.integers(1, 400), st.integers(1, 10))
def test_a_search_never_ends_while_tiles_keep_showing_the_concept(tiles, every):
    scores = [0.9 * (i % every == 0) for i in range(tiles)]
    assert not any(can_stop(scores[:seen], tiles, CONFIG) for seen in range(tiles))
    assert can_stop([0.1] * (tiles // 2), tiles, CONFIG) == (tiles >= CONFIG.min_ranked_tiles)
