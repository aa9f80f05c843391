"""A second run loses nothing: not the user's files, options, corrections, class numbers or splits."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest
import yaml
from PIL import Image, ImageEnhance, PngImagePlugin

import popout
from popout.annotation.corrections import read_corrections
from popout.io.labels.folder import read_labels
from popout.store import cache

DISC, CONFIRMED, BLOCK = ("disc", 8, 6, 32, 30, 1), ("disc", 34.76, 4.98, 61.24, 30.11, 1), ("block", 36, 40, 60, 64, 1)


def annotate(folder="photos", out="out", **options):
    return popout.annotate(folder, out, device="cpu", **options)


def unpack_version_1(folder):
    """Unpack three drawings of a disc and a block, a COCO file with one box, and what popout made of them in version 1.

    That job had masks, a threshold of 0.3, and COCO and YOLO. Its review confirmed the disc and drew the block on
    1.png, and rejected the disc on 2.png.
    """
    with tarfile.open(Path(__file__).with_name("version_1.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    state = folder / "out/.popout-annotate/job.json"
    state.write_text(
        json.dumps(json.loads(state.read_text()) | {"asked": {"examples": f"{folder}/examples/boxes.json"}})
    )
    return folder


@pytest.fixture(scope="module")
def migrated(tmp_path_factory):
    folder = unpack_version_1(tmp_path_factory.mktemp("migrated"))
    annotate(folder / "photos", folder / "out")
    return folder


@pytest.fixture
def project(migrated, tmp_path, monkeypatch):
    """The working folder, with `photos`, `examples` and an `out` that today's code has written."""
    monkeypatch.chdir(shutil.copytree(migrated, tmp_path / "project"))
    return tmp_path / "project"


@pytest.fixture
def has_corrections(boxes):
    def check(out="out"):
        first, second, third = boxes(out).values()
        return DISC in first and {CONFIRMED, BLOCK} <= set(second) and "disc" not in [row[0] for row in third]

    return check


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def split_of(out="out"):
    return {file.stem: file.parent.name for file in Path(out).glob("labels/*/*.txt")}


def edit_metadata(file, **options):
    (text := PngImagePlugin.PngInfo()).add_text("Author", "someone")
    Image.open(file).save(file, pnginfo=text, **options)


@pytest.mark.parametrize("change", ["nothing", "examples deleted", "metadata edited"])
def test_a_folder_of_version_1_goes_on_with_every_correction(change, has_corrections, tmp_path, monkeypatch):
    monkeypatch.chdir(unpack_version_1(tmp_path))
    corrections, splits = read_corrections(Path("out/reviewed.json")), split_of()
    if change == "examples deleted":
        shutil.rmtree("examples")
    elif change == "metadata edited":
        for file in Path("photos").iterdir():
            edit_metadata(file)
    originals = contents("photos")
    assert not annotate().faults and has_corrections() and split_of() == splits and contents("photos") == originals
    kept = read_corrections(Path("out/reviewed.json"))
    assert [(c.image, c.label, c.xyxy, c.yes) for c in kept] == [(c.image, c.label, c.xyxy, c.yes) for c in corrections]
    assert '"threshold":0.3' in Path("out/review.html").read_text("utf-8")
    assert "segmentation" in Path("out/annotations.json").read_text()
    assert yaml.safe_load(Path("out/data.yaml").read_text())["names"] == ["block", "disc"]
    assert not any(file.is_symlink() for file in Path("out").rglob("*"))
    assert json.loads(Path("out/.popout-annotate.json").read_bytes())["model"] is None  # That is still `fast`.


def test_the_users_own_files_are_kept_even_as_images_leave(project):
    names = ["images/a.npy", "images/train/mine.png", "labels/x.db", "labels/.gitignore", "labels/train/notes.txt"]
    mine = [Path("out", name) for name in (*names, "concepts/mine.concept", "thumbnails/a.jpg", "best.pt")]
    for file in mine:
        file.write_text("mine")
    Path("photos/2.png").unlink()
    assert annotate(format="voc").images == 2 and all(file.read_text() == "mine" for file in mine)
    assert not list(Path("out").rglob("2.*"))


def test_a_file_in_the_way_of_a_new_output_stops_the_run(project):
    Path("out/Annotations").mkdir()
    Path("out/Annotations/0.xml").write_text("mine")
    before = contents("out")
    with pytest.raises(popout.InputError, match=r"0\.xml has been changed"):
        annotate(format="voc")
    assert contents("out") == before and annotate().images == 3


def test_what_a_trainer_wrote_is_kept_and_never_hides_a_changed_image(project):
    originals, exported = contents("photos"), Path("out/images/train/0.png")
    exported.write_text("saved again")
    exported.with_suffix(".npy").write_text("cached")
    annotate()
    assert exported.read_text() == "saved again" and contents("photos") == originals
    Image.open("photos/0.png").rotate(2).save("photos/0.png")
    annotate()
    assert next(Path("out/images").rglob("0.*")).read_bytes() == Path("photos/0.png").read_bytes()
    assert sorted(contents("out/set-aside").values()) == [b"cached", b"saved again"]


def test_links_are_an_option_that_is_remembered(project):
    def linked():
        return {file.is_symlink() for file in Path("out").rglob("*.png") if file.exists()}

    assert annotate(links=True).images == annotate().images and linked() == {True}
    assert annotate(links=False).encoded == 0 and linked() == {False}


def test_options_are_remembered_until_they_are_given_again(project):
    annotate(threshold=1)
    assert annotate().boxes.total() == 3 and "segmentation" in Path("out/annotations.json").read_text()
    annotate(masks=False)
    assert annotate().encoded == 0 and "segmentation" not in Path("out/annotations.json").read_text()


def test_a_sample_leaves_finished_labels_alone(project, boxes):
    before = contents("out/labels"), boxes("out")
    summary = annotate(sample=1, threshold=1)
    assert (contents("out/labels"), boxes("out")) == before and len(boxes(summary.out)) == 1


def test_a_folder_with_every_format_reads_back_as_one_data_set(project, boxes):
    Image.open("photos/2.png").rotate(180).save("photos/3.tif")
    annotate(format="voc")
    annotate(sample=1)
    labels = read_labels(Path("out"))
    assert {entry.image.stem: entry.split for entry in labels.entries} == split_of() and not labels.label_errors
    assert [len(entry.instances) for entry in labels.entries] == [len(rows) for rows in boxes("out").values()]


@pytest.mark.parametrize("moved", ["photos", "examples", "out", "project", "image"])
def test_the_job_goes_on_after_a_move(moved, project, has_corrections, monkeypatch):
    annotate()
    folders = {name: name for name in ("photos", "out")}
    if moved == "project":
        monkeypatch.chdir(project.rename(project.with_name("renamed")))
    elif moved == "image":
        for file in list(Path("photos").iterdir()):
            file.rename(file.with_stem(f"new {file.stem}"))
    else:
        folders[moved] = Path(moved).rename(project.parent / "elsewhere")
    for _ in range(2):
        annotate(folders["photos"], folders["out"])
        assert has_corrections(folders["out"])


def test_corrections_and_splits_follow_a_metadata_edit(project, has_corrections, boxes):
    splits = split_of()
    for file in Path("photos").iterdir():
        edit_metadata(file)
    assert not annotate().faults and has_corrections() and split_of() == splits
    (exif := Image.Exif())[0x0112] = 6  # A quarter turn clockwise, as a photo viewer stores it.
    edit_metadata("photos/1.png", exif=exif)
    annotate()
    assert ("block", 72 - 64, 36, 72 - 40, 60, 1) in boxes("out")["1.png"]


def test_corrections_never_land_on_other_pixels(project, boxes):
    Image.new("RGB", (96, 72)).save("photos/1.png")
    assert "1.png has changed" in annotate().faults[0] and BLOCK not in boxes("out")["1.png"]
    assert len(read_corrections(Path("out/reviewed.json"))) == 3


@pytest.mark.parametrize("files", [".popout-annotate/**/*", "thumbnails/*", ".popout-annotate.json", "**/*annotate*/*"])
def test_damaged_files_are_made_again(files, project, boxes):
    before = boxes("out")
    for file in filter(Path.is_file, Path("out").glob(files)):
        file.write_bytes(file.read_bytes()[:40])
    assert not annotate().faults and boxes("out") == before and annotate().encoded == 0


def test_a_job_whose_state_is_lost_goes_on_from_its_outputs(project, has_corrections):
    for file in ("out/.popout-annotate/job.json", "out/.popout-annotate.json"):
        Path(file).write_text("")
    assert "was damaged" in annotate().faults[0] and not annotate().faults
    assert has_corrections()


def test_other_code_or_precision_never_gets_cached_predictions(project, monkeypatch):
    assert annotate().encoded == 0
    with monkeypatch.context() as patch:
        patch.setattr(cache, "code_sha256", lambda *_: "other code")
        assert annotate().encoded == 3
    monkeypatch.setattr("popout.annotation.workers.choose_precision", lambda _: "another precision")
    assert annotate().encoded == 3


@pytest.mark.parametrize("box", [(10, 10, 900, 900), (200, 10, 300, 30), (0.1, 0.1, 0.5, 0.5), (5, 5, 5.3, 9)])
def test_a_refused_review_leaves_no_trace(box, project, review):
    annotate()
    before = contents("out")
    with pytest.raises(popout.InputError, match="96 x 72"):
        annotate(threshold=0.9, review=review("photos/0.png", ("ok", (5, 5, 30, 30), True), ("bad", box, True, True)))
    assert contents("out") == before


def test_a_refused_first_run_leaves_no_folder(project):
    with pytest.raises(popout.InputError):
        annotate(out="new", examples="missing")
    assert not Path("new").exists()


def test_an_interrupted_run_keeps_its_review(project, review, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("popout.annotation.workers.predict_batch", interrupt)
        annotate(review=review("photos/0.png", ("corner", (70, 2, 94, 30), True, True)))
    assert annotate().confirmed["corner"] == 1


def test_a_new_class_is_numbered_last(project, review):
    annotate(review=review("photos/0.png", ("a corner", (70, 2, 94, 30), True, True)))
    assert yaml.safe_load(Path("out/data.yaml").read_text())["names"] == ["block", "disc", "a corner"]
    categories = json.loads(Path("out/annotations.json").read_text())["categories"]
    assert {c["name"]: c["id"] for c in categories} == {"block": 1, "disc": 2, "a corner": 3}


@pytest.mark.parametrize("others", [0, 1, 3])
def test_near_duplicates_share_a_split(others, photos, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    cat = photos["chelsea"].resize((180, 120))
    for number in range(6):
        frame = ImageEnhance.Brightness(cat.crop((number, 0, 174 + number, 120))).enhance(1 + number / 20)
        frame.save(folder / f"cat{number}.jpg", quality=70 + number)
    for name in ["coffee", "coins", "rocket"][:others]:
        photos[name].resize((180, 120)).save(folder / f"{name}.jpg")
    annotate(folder, tmp_path / "out", format="yolo", model="fast")
    splits = split_of(tmp_path / "out")
    assert len({splits[f"cat{number}"] for number in range(6)}) == 1
    assert set(splits.values()) == ({"train", "val"} if others else {"train"})
