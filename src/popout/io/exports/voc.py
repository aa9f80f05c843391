"""Writing labels in the VOC format."""

from xml.etree import ElementTree

from popout.io.exports.export import Export
from popout.io.labels.entry import whole_pixels
from popout.io.terminal import printable
from popout.structures.saving import write_atomically


def write_voc(export: Export) -> None:
    """Write `Annotations/`, `JPEGImages/` and `ImageSets/Main/`. Corners count from 1 and include the far edge."""
    (export.folder / "Annotations").mkdir()
    splits: dict[str, list[str]] = {"train": [], "val": [], "trainval": []}
    for image, stem in export.with_stems():
        name = stem + export.add_image(image, f"JPEGImages/{stem}")
        size = {"width": image.size[0], "height": image.size[1], "depth": 3}
        root = _element("annotation", {"folder": "JPEGImages", "filename": name, "size": size, "segmented": 0})
        for label in image.labels:
            x0, y0, x1, y1 = whole_pixels(label.xyxy)
            # A box is at least 2 pixels each way, because readers take equal corners for a stray click.
            x1, y1 = min(max(x1, x0 + 2), image.size[0]), min(max(y1, y0 + 2), image.size[1])
            corners = {"xmin": max(min(x0 + 1, x1 - 1), 1), "ymin": max(min(y0 + 1, y1 - 1), 1), "xmax": x1, "ymax": y1}
            fields = {"name": label.name, "pose": "Unspecified", "truncated": 0, "difficult": 0, "bndbox": corners}
            root.append(_element("object", fields))
        ElementTree.indent(root)
        ElementTree.ElementTree(root).write(export.folder / "Annotations" / f"{stem}.xml", "utf-8")
        splits[image.split].append(stem)
        splits["trainval"].append(stem)
    for split, stems in splits.items():
        write_atomically(export.folder / f"ImageSets/Main/{split}.txt", "".join(f"{stem}\n" for stem in stems).encode())


def _element(tag: str, content: object) -> ElementTree.Element:
    node = ElementTree.Element(tag)
    if isinstance(content, dict):
        node.extend([_element(*child) for child in content.items()])
    else:
        node.text = printable(content)  # XML can't hold control characters, even escaped.
    return node
