"""Fixtures for the tests of `annotate`: a small labelled data set, and a finished job on it."""

import json
import os
import shutil
import threading
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
import uvicorn

import popout
from popout.annotation.corrections import Correction, corrections_to_bytes
from popout.annotation.image_files import file_key
from popout.annotation.live.app import listening, opened
from popout.annotation.live.server import make_app
from popout.annotation.live.workbench import Workbench
from popout.annotation.workers import precision_on
from popout.data.ingest import ingest_plain
from popout.data.sample import write_sample
from popout.io.images import read_image
from tests.blocks import ColourModel, ColourPointer, write_images


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    """`images` to label, their true `records` by name, and `crops` of each class from other images."""
    root = tmp_path_factory.mktemp("world")
    write_sample(root / "voc", 20)
    records = ingest_plain(root / "voc").records
    (root / "images").mkdir()
    for record in records[:8]:
        shutil.copy(record.path, root / "images")
    for record in records[8:]:
        for number, instance in enumerate(record.instances):
            (folder := root / "crops" / instance.label).mkdir(parents=True, exist_ok=True)
            if len(list(folder.iterdir())) < 2:
                read_image(record.path).rgb.crop(instance.xyxy).save(folder / f"{record.key}{number}.png")

    class World:
        images, crops, voc = root / "images", root / "crops", root / "voc"
        truth = {record.path[-8:]: record for record in records[:8]}  # noqa: RUF012

    return World


@pytest.fixture(scope="session")
def finished(world, tmp_path_factory):
    """The output folder of a job on the world's images and crops, with masks."""
    out = tmp_path_factory.mktemp("finished") / "out"
    popout.annotate(world.images, out, examples=world.crops, masks=True, model="fast", device="cpu")
    return out


@pytest.fixture
def job(world, finished, tmp_path):
    """A function that runs again on copies of the images and of the finished job, in `in` and `out`."""
    shutil.copytree(world.images, tmp_path / "in")
    shutil.copytree(finished, tmp_path / "out")
    return lambda **options: popout.annotate(tmp_path / "in", tmp_path / "out", **{"device": "cpu"} | options)


@pytest.fixture
def review(tmp_path):
    """A function that saves (label, xyxy, yes, new) corrections of one image as the review page does."""

    def save(image, *rows):
        corrections = [Correction(Path(image).name, file_key(Path(image)), *row) for row in rows]
        (tmp_path / "answers.json").write_bytes(corrections_to_bytes(corrections))
        return tmp_path / "answers.json"

    return save


@pytest.fixture(scope="session")
def boxes():
    """A function that reads an export's (label, x0, y0, x1, y1, score) rows by image."""

    def read(out):
        coco = json.loads((Path(out) / "annotations.json").read_bytes())
        names, found = {c["id"]: c["name"] for c in coco["categories"]}, {i["id"]: [] for i in coco["images"]}
        for annotation in coco["annotations"]:
            x, y, w, h = annotation["bbox"]
            found[annotation["image_id"]].append(
                (names[annotation["category_id"]], x, y, round(x + w, 2), round(y + h, 2), annotation["score"])
            )
        return {image["file_name"]: found[image["id"]] for image in coco["images"]}

    return read


@pytest.fixture
def colours(tmp_path, monkeypatch):
    """The working folder, with four pictures of blocks in `in`. The model is a stand-in that goes by colour."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("popout.annotation.live.assistant.load", ColourModel)
    monkeypatch.setattr("popout.annotation.workers.load", ColourModel)
    monkeypatch.setattr("popout.annotation.predict.choose_precision", lambda _: precision_on("cpu"))
    monkeypatch.setattr("popout.annotation.live.pointing.Pointer", ColourPointer)
    return write_images(tmp_path / "in", 4)


@pytest.fixture
def label(colours):
    """A context that serves the editor on `in` and `out`, and gives its address, session and workbench."""

    @contextmanager
    def serving(port=0):
        with listening(port) as listener, opened(Path("in"), Path("out"), "fast") as session:
            port, token, bench = listener.getsockname()[1], os.urandom(8).hex(), Workbench(session, "cpu")
            server = uvicorn.Server(uvicorn.Config(make_app(bench, port, token), log_level="error", lifespan="off"))
            (thread := threading.Thread(target=server.run, args=[[listener]])).start()
            bench.start()
            try:
                yield SimpleNamespace(url=f"http://127.0.0.1:{port}/{token}/", port=port, session=session, bench=bench)
            finally:
                server.should_exit = True
                thread.join()
                bench.close()

    return serving
