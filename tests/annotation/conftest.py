import json
import shutil

import pytest

import popout
from popout.data.ingest import ingest_plain
from popout.data.sample import write_sample
from popout.io.images import read_image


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
    out = tmp_path_factory.mktemp("finished") / "out"
    popout.annotate(world.images, out, examples=world.crops, masks=True, device="cpu")
    return out


@pytest.fixture
def job(world, finished, tmp_path):
    """Runs again on copies of the images and of the finished job, in `in` and `out`."""
    shutil.copytree(world.images, tmp_path / "in")
    shutil.copytree(finished, tmp_path / "out")
    return lambda **options: popout.annotate(tmp_path / "in", tmp_path / "out", **{"device": "cpu"} | options)


@pytest.fixture(scope="session")
def boxes():
    """An output's (label, x0, y0, x1, y1, score) rows by image."""

    def read(out):
        coco = json.loads((out / "annotations.json").read_bytes())
        names, found = {c["id"]: c["name"] for c in coco["categories"]}, {i["id"]: [] for i in coco["images"]}
        for note in coco["annotations"]:
            x, y, w, h = note["bbox"]
            found[note["image_id"]].append(
                (names[note["category_id"]], x, y, round(x + w, 2), round(y + h, 2), note["score"])
            )
        return {image["file_name"]: found[image["id"]] for image in coco["images"]}

    return read
