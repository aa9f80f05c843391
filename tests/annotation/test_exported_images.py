"""An export's images stand alone, and a trainer sees in them the pixels that popout labelled."""

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from popout.annotation.outputs import WRITERS
from popout.io.exports.classes import from_user, with_classes
from popout.io.exports.export import Export, LabelledImage
from popout.io.images import read_image

PIXELS = Image.merge("RGB", [Image.linear_gradient("L").rotate(turn).resize((48, 32)) for turn in (0, 90, 180)])
(TURNED := Image.Exif())[0x0112] = 6
SAVERS = {
    "plain.JPG": PIXELS.save,
    "png inside.jpg": lambda path: PIXELS.save(path, "PNG"),
    "turned.jpg": lambda path: PIXELS.save(path, exif=TURNED),
    "trailer.jpg": lambda path: (PIXELS.save(path), path.write_bytes(path.read_bytes() + b"a phone's video")),
    "cmyk.jpg": PIXELS.convert("CMYK").save,
    "a.jfif": PIXELS.save,
    "a.gif": PIXELS.save,
    "a.ppm": PIXELS.save,
    "hidden.png": lambda path: Image.merge("RGBA", [*PIXELS.split(), PIXELS.getchannel(0)]).save(path),
    "deep.png": lambda path: cv2.imwrite(str(path), np.asarray(PIXELS, np.uint16) * 4),
    "thermal.tif": lambda path: tifffile.imwrite(path, np.asarray(PIXELS, np.uint16)[..., 0] + 29_000),
}


@pytest.mark.parametrize("links", [False, True])
@pytest.mark.parametrize("format", WRITERS)
@pytest.mark.parametrize("name", SAVERS)
def test_trainers_read_the_pixels_that_were_labelled(name, format, links, tmp_path):
    SAVERS[name](source := tmp_path / name)
    labelled, out = read_image(source).rgb, tmp_path / "out"
    out.mkdir()
    image = LabelledImage(source, name, "0", labelled.size, [])
    WRITERS[format](export := Export(out, out, lambda: iter([image]), with_classes({}, ["cat"]), links=links))
    (file,) = (out / path for path in export.sources)
    for seen in (cv2.imread(str(file))[..., ::-1], np.asarray(Image.open(file).convert("RGB"))):
        assert np.abs(seen - np.asarray(labelled, float)).mean() < 2
    assert file.name == name if format == "coco" else file.suffix in (".jpg", ".png")
    assert Image.open(file).format != "JPEG" or file.read_bytes().endswith(b"\xff\xd9")
    assert links or not file.samefile(source)


def test_the_users_class_numbers_come_first_in_both_formats():
    yolo = with_classes(from_user({"rug": 0, "cat": 2}, "yolo"), ["bed", "cat"])
    assert yolo == {"yolo": {"rug": 0, "cat": 2, "bed": 3}, "coco": {"rug": 1, "cat": 3, "bed": 4}}
    coco = with_classes(from_user({"cat": 17, "rug": 0}, "coco"), ["bed"])
    assert coco == {"yolo": {"rug": 0, "cat": 1, "bed": 2}, "coco": {"rug": 0, "cat": 17, "bed": 18}}
