import csv
import io
import json
import os
import pickle
import shutil
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from distributed import LocalCluster
from PIL import Image
from typer.testing import CliRunner

import popout
from popout.cli import app
from popout.retrieval import indexing
from popout.retrieval.collection import Changes, Collection
from popout.retrieval.options import RegionConfig
from popout.retrieval.regions import RegionSpace
from popout.structures.boxes import iou
from tests.videos import numbered, write_video

ODD_NAME = "=<b>park & 'co'.png"
# The signs of the most typical region of the cat, as format 1 has it.
PINNED = "b31fbe8af890708ca5997f8c7de66ebb8a0744b0e8563c3fb3081e36210082992c54638de7a58c1e2e34f779c4ccc1fb"


@pytest.fixture(scope="module")
def indexed(tmp_path_factory, model, photos, park):
    """A folder of three images, and its store."""
    root = tmp_path_factory.mktemp("collection")
    (root / "in/sub").mkdir(parents=True)
    for name, image in {"coins.png": photos["coins"], "rocket.png": photos["rocket"], f"sub/{ODD_NAME}": park}.items():
        image.save(root / "in" / name)
    assert Collection([root / "in"], model, pytest.fail, root / "store").update() == Changes(3, 0)
    return root


@pytest.fixture
def here(indexed, tmp_path, monkeypatch):
    """Work in a copy of that folder and store, as another machine would get them."""
    monkeypatch.chdir(shutil.copytree(indexed, tmp_path / "copy", ignore=shutil.ignore_patterns("popout-local*")))


@pytest.fixture
def counted(model, monkeypatch):
    """Replace the encoder by a list of the images that it is given, where the regions don't matter."""
    names = []

    def regions(_, scene):
        names.append(scene.raster.name)
        return np.eye(1, model.config.encoder.width)

    monkeypatch.setattr(model._method, "encode", lambda *_: None)
    monkeypatch.setattr(RegionSpace, "regions", regions)
    return names


def collection(model, *inputs, errors=None, **options):
    on_error = pytest.fail if errors is None else errors.append
    return Collection([Path(given) for given in inputs or ["in"]], model, on_error, Path("store"), **options)


def test_the_index_alone_proposes_the_right_image_and_the_check_is_find(here, model, park, cat):
    changes = []
    ((path, result),) = popout.search("in", cat, 1, checks=1, store="store", model=model, on_update=changes.append)
    expected = model.find(park, cat)
    assert changes == [Changes(0, 0)] and path == Path("in/sub", ODD_NAME)
    assert result.to_dict()["boxes"] == expected.to_dict()["boxes"] != [] and result.score >= expected.score


def test_the_command_prints_and_writes_the_hits_best_first(here, model, cat, monkeypatch):
    def run(*arguments):
        return CliRunner().invoke(app, ["search", "in", "--concept", "c.concept", "--store", "store", *arguments])

    monkeypatch.setattr("popout.model.load", lambda *_: model)
    replace(cat, name="=<i>cat").save("c.concept")
    Path("in/broken.jpg").write_bytes(b"not an image")
    ran = run("--top", "2", "--checks", "2", "--json", "--out", "in/hits", "--crops", "in/crops")
    first, second = map(json.loads, ran.stdout.splitlines())
    assert ran.exit_code == 1 and "broken.jpg" in ran.stderr
    assert first["image"] == f"in/sub/{ODD_NAME}" and first["score"] > 0.5 > second["score"] and not second["boxes"]
    page = Path("in/hits/index.html").read_text()
    assert page.count("data:image/jpeg") == 3 and "&lt;b&gt;park" in page and "<b>park" not in page
    assert "<i>" not in page and "http:" not in page and "https:" not in page
    assert [Image.open(file).mode for file in Path("in/crops").rglob("*.png")] == ["RGBA"]
    Path("in/broken.jpg").unlink()
    ran = run("--top", "1", "--checks", "1", "--counts", "--no-update")
    assert list(csv.reader(io.StringIO(ran.stdout))) == [["image", "'=<i>cat"], [first["image"], "1"]]
    assert collection(model).update().encoded == 0  # Its own outputs are not taken for images.


def test_a_small_object_in_a_large_image_is_found_in_its_tile(here, model, photos):
    large, box = photos["grass"].resize((2000, 800)), [1500, 500, 1566, 577]
    cup = photos["coffee"].crop((168, 16, 412, 300))
    large.paste(cup.resize((66, 77)), box[:2])
    large.save("in/large.jpg", quality=95)
    found = collection(model, "in/large.jpg", "in/coins.png", "in/rocket.png")
    found.update()
    ((path, result),) = found.search(model.concept(cup), 1, checks=1)
    result = pickle.loads(pickle.dumps(result))
    assert path.name == "large.jpg" and len(result.boxes) == 1 and iou(result.boxes.xyxy, np.array([box])) > 0.6
    assert result.masks[0, 538, 1533] and result.masks.sum() <= 1.5 * 66 * 77
    assert result.saliency[538, 1533] > 2 * result.saliency[:, :1400].max() and 1500 < result.point[0] < 1566


def test_the_very_same_object_goes_before_one_that_find_prefers(tmp_path, model, photos, monkeypatch):
    cups = {"same.png": photos["coffee"], "other.png": photos["rocket"]}
    for name, image in cups.items():
        image.save(tmp_path / name)

    def find(scene, *_):
        boxes = popout.Boxes.of([0, 0, scene.width, scene.height], [0.9])
        return popout.Result(0.8 if scene.raster.name.endswith("same.png") else 0.99, (0, 0), boxes, scene.raster, None)

    monkeypatch.setattr(model, "find", find)
    hits = popout.search(tmp_path, photos["coffee"].rotate(10), store=tmp_path / "store", model=model)
    assert [path.name for path, _ in hits] == list(cups) and hits[0][1].score > hits[1][1].score == pytest.approx(0.99)


def test_later_runs_encode_only_what_is_new_and_drop_what_is_gone(here, model, counted, photos):
    assert collection(model).update() == Changes(0, 0)
    Path("in/coins.png").rename("in/sub/renamed.png")
    shutil.copy("in/sub/renamed.png", "in/twin.png")
    photos["brick"].save("in/rocket.png")
    photos["gravel"].save("in/new.png")
    Path("in/sub", ODD_NAME).unlink()
    assert (updated := collection(model)).update() == Changes(2, 2) and counted == ["in/new.png", "in/rocket.png"]
    assert updated.store.select(lambda views: views["file"] > 0).count == 3
    assert (part := collection(model, "in/sub")).update() == Changes(0, 0) and part.selection().count == 1
    assert collection(model).update() == Changes(0, 0)


def test_a_killed_run_resumes_in_a_video_and_a_cut_one_is_named_every_time(here, model, counted, monkeypatch):
    write_video("in/clip.mp4", numbered(20))
    add, calls = (videos := collection(model, every=4)).store.add, []
    monkeypatch.setattr(indexing, "SAVE_SECONDS", 0)
    monkeypatch.setattr(videos.store, "add", lambda *given: calls.append(add(*given)) if len(calls) < 2 else 1 / 0)
    with pytest.raises(ZeroDivisionError):
        videos.update()
    counted.clear()
    assert collection(model, every=4).update().encoded == 3
    assert counted == [f"in/clip.mp4, frame {number}" for number in (8, 12, 16)]
    with monkeypatch.context() as patch:
        patch.setattr("popout.io.video.read_video", pytest.fail)
        assert collection(model, every=4).update().encoded == 0
    whole = write_video(Path("cut.mkv"), numbered(30)).read_bytes()
    Path("cut.mkv").write_bytes(whole[: len(whole) * 2 // 3])
    errors = []
    encoded = [collection(model, "cut.mkv", errors=errors).update().encoded for _ in range(2)]
    assert encoded == [2, 0] and ["cut.mkv" in str(error) for error in errors] == [True, True]


@mock.patch.dict(os.environ)  # A local cluster sets OMP_NUM_THREADS here, which later tests would inherit.
def test_a_cluster_indexes_a_video_whose_hits_carry_their_frames(here, model, photos, park, cat):
    write_video("clip.mp4", [photos["gravel"].resize(park.size)] * 10 + [park] * 2)
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1, "memory_limit": 0}
    with LocalCluster(n_workers=1, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}, **options) as cluster:
        ((path, result),) = popout.search(
            "clip.mp4", cat, 1, checks=1, store="store", model=model, scheduler=cluster.scheduler_address, out="hits"
        )
    assert (path.name, result.frame, result.time, len(result.boxes)) == ("clip.mp4", 10, 1.0, 1)
    assert "clip.mp4#t=1.000" in Path("hits/index.html").read_text()


def test_stored_regions_keep_their_meaning(model, photos):
    """If this fails, users' stores no longer match new queries, and the store's VERSION must rise."""
    space = indexing.region_space(model, RegionConfig())
    regions = space.regions(model.encode(photos["chelsea"])).astype(np.float32)
    assert regions.shape == (24, 384) and np.allclose(np.linalg.norm(regions, axis=1), 1, atol=0.01)
    pinned = np.unpackbits(np.frombuffer(bytes.fromhex(PINNED), np.uint8)) * 2.0 - 1
    assert (regions @ pinned).max() / 384**0.5 > 0.7  # The signs of a vector have a cosine of 0.8 to it.


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"top": 0}, "top must be"),
        ({"checks": 5}, "at least top"),
        ({"smallest": 2}, "smallest must be"),
        ({"every": "soon"}, "every must be"),
        ({"folders": "nowhere"}, "no folder or file nowhere"),
        ({"folders": "mine"}, "no images"),
        ({"out": "mine"}, "not a gallery"),
        ({"update": False}, "nothing of in"),
        ({"model": "paper"}, "fast method"),
    ],
)
def test_bad_calls_are_refused_before_any_encoding(options, message, here, model, cat, counted):
    Path("mine").mkdir()
    Path("mine/index.html").write_text("mine")
    with pytest.raises(popout.PopoutError, match=message):
        popout.search(**{"folders": "in", "concept": cat, "store": "new", "model": model} | options)
    assert not counted and Path("mine/index.html").read_text() == "mine"


def test_the_default_store_is_in_the_users_cache(model, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert Collection([], model, pytest.fail).store.folder.parent == tmp_path / "popout/search"
