"""Label files in each tool's own layout. Each marks one cat at BOX in an image of 100 x 80 pixels."""

import io
import json
import zlib

import numpy as np
from PIL import Image

BOX, SIZE = (10, 20, 60, 70), (100, 80)
YOLO = "0 0.35 0.5625 0.5 0.625"
IMAGE = object()  # Stands for an image of noise that differs from path to path.


def write(folder, files):
    """Write each path's content, which is IMAGE, JSON, text or bytes. Returns the folder."""
    for name, content in files.items():
        if content is IMAGE:
            content = noise(name)
        elif isinstance(content, dict | list):
            content = json.dumps(content, indent=1, ensure_ascii=False)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def noise(name, size=SIZE, orientation=1):
    """Return the bytes of a JPEG, or of a PNG if `name` says so."""
    pixels = np.random.default_rng(zlib.crc32(name.encode())).integers(0, 255, (*size[::-1], 3), np.uint8)
    (exif := Image.Exif())[274] = orientation
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG" if name.endswith(".png") else "JPEG", exif=exif)
    return file.getvalue()


def coco(name="a.jpg", size=SIZE, bbox=(10, 20, 50, 50), **more):
    return {
        "images": [{"id": 1, "file_name": name, "width": size[0], "height": size[1]}],
        "categories": [{"id": 1, "name": "cat"}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": list(bbox), **more}],
    }


def voc_object(corners=(11, 21, 60, 70), more="", name="cat"):
    tags = zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True)
    return f"<object><name>{name}</name>{more}<bndbox>{''.join(f'<{t}>{v}</{t}>' for t, v in tags)}</bndbox></object>"


def voc(objects=None, size=SIZE):
    stated = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation>\n<filename>a.jpg</filename>\n{stated}\n{objects or voc_object()}\n</annotation>\n"


def cvat(shape='<box label="cat" xtl="10" ytl="20" xbr="60" ybr="70"/>', name="a.jpg", more=""):
    meta = "<meta><task><labels><label><name>cat</name></label></labels></task></meta>"
    return f'<annotations>\n{meta}\n<image name="{name}" width="100" height="80" {more}>{shape}</image>\n</annotations>'


def labelme(points=((60, 20), (10, 70)), kind="rectangle", **more):
    shapes = [{"label": "cat", "points": points, "group_id": None, "shape_type": kind}]
    return {"shapes": shapes, "imagePath": "a.jpg", "imageData": None, "imageWidth": 100, "imageHeight": 80} | more


def label_studio(image="/data/upload/3/1a2b3c4d-a.jpg", **value):
    value = value or {"x": 10, "y": 25, "width": 50, "height": 62.5, "rotation": 0}
    result = {"id": "r", "original_width": 100, "original_height": 80, "value": value | {"rectanglelabels": ["cat"]}}
    return [{"id": 1, "data": {"image": image}, "annotations": [{"result": [result], "was_cancelled": False}]}]
