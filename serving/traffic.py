"""Valid, heavy and invalid requests for the load test, each with the response that it must get."""

import base64
import io
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import requests
from PIL import Image

from popout.model import Model
from popout.structures.result import Result, png_bytes
from serving.local import LocalServer

CONCEPT, OTHER_CONCEPT = "sought", "other"
GAVE_UP = 499  # The status of an outcome whose client stopped waiting.


@dataclass(frozen=True)
class Outcome:
    """What happened to one request. `right` says whether the response was the expected one."""

    status: int  # It is 0 if the connection failed.
    right: bool
    seconds: float
    version: str


@dataclass(frozen=True)
class Case:
    """One request and its expected response. `options` go to `LocalServer.post`, and `fields` as a form."""

    endpoint: str
    fields: dict[str, bytes | str]
    expected: dict[str, Any] | np.ndarray | str  # The library's result, or the reason for a refusal.
    options: dict[str, Any] = field(default_factory=dict)

    def send(self, server: LocalServer) -> Outcome:
        """Send the request, time it, and check the response."""
        start = time.perf_counter()
        try:
            reply = server.post(self.endpoint, self.fields, **self.options)
        except requests.RequestException as error:
            gave_up = isinstance(error, requests.ReadTimeout) and "timeout" in self.options
            return Outcome(GAVE_UP * gave_up, gave_up, time.perf_counter() - start, "")
        seconds = time.perf_counter() - start
        return Outcome(reply.status_code, self._is_right(reply), seconds, reply.headers["Popout-Model"])

    def _is_right(self, reply: requests.Response) -> bool:
        if isinstance(self.expected, str):
            return 400 <= reply.status_code < 500 and reply.json()["reason"] == self.expected
        if isinstance(self.expected, np.ndarray):
            return reply.ok and np.abs(np.asarray(Image.open(io.BytesIO(reply.content))) - self.expected).max() < 0.6
        return reply.ok and _agree(reply.json(), self.expected, 0.011)


def _agree(given: Any, expected: Any, tolerance: float) -> bool:
    """Return whether two JSON values are equal but for their last digit, which rounding may move."""
    if isinstance(expected, dict):
        return all(_agree(given[name], v, 1.1e-4 if name == "score" else tolerance) for name, v in expected.items())
    if isinstance(expected, list):
        return len(given) == len(expected) and all(map(_agree, given, expected, [tolerance] * len(given), strict=True))
    return given == expected if isinstance(expected, str) else abs(given - expected) <= tolerance


def with_masks(found: Result) -> dict[str, Any]:
    """Return the JSON that `masks=true` must give for a result."""
    fields = found.to_dict()
    for i, box in enumerate(fields["boxes"]):
        box["mask"] = [polygon.ravel().tolist() for polygon in found.instance_masks.polygons(i)]
    return fields


def good_cases(model: Model, images: Sequence[Path], concepts: Path) -> list[Case]:
    """Return a request for every endpoint on every image, and save the concepts that some name in `concepts`."""
    contents, cases = [image.read_bytes() for image in images], []
    named = [model.concept(contents[:4], name=CONCEPT), model.concept(contents[-1:], name=OTHER_CONCEPT)]
    for concept in named:
        concept.save(concepts / f"{concept.name}.concept")
    for i, content in enumerate(contents):
        scene, sent = model.encode(content), model.concept([like := contents[i // 2]])
        image: dict[str, bytes | str] = {"image": content}
        as_json = {"image": base64.b64encode(content).decode(), "concepts": [CONCEPT, OTHER_CONCEPT], "masks": True}
        cases += [
            Case("localise", image | {"concept": CONCEPT}, model.find(scene, named[0]).to_dict()),
            Case("localise", image | {"exemplar_0": like, "threshold": "0.2"}, model.find(scene, sent, 0.2).to_dict()),
            Case("detect", {}, with_masks(model.detect(scene, named)), {"json": as_json}),
            Case("proposals?top=5", {}, model.discover(scene, 5).to_dict(), {"data": content}),
            Case("identify", image | {"exemplar_0": like}, {"score": model.identify(scene, sent)}),
            Case("saliency", image, 255 * model.discover(scene).saliency),
        ]
    return cases


def tiled_search(photograph: bytes, size: tuple[int, int], side: int) -> dict[str, bytes | str]:
    """Return the fields of a search for objects of `side` pixels, in a mosaic of this `size` with many of them."""
    piece, mosaic = Image.open(io.BytesIO(photograph)).convert("RGB").resize((side, side)), Image.new("RGB", size)
    for x in range(0, size[0], 2 * side):
        for y in range(0, size[1], 2 * side):
            mosaic.paste(piece, (x, y))
    mosaic.save(file := io.BytesIO(), "JPEG", quality=90)
    return {"image": file.getvalue(), "exemplar_0": file.getvalue(), "box_0": f"0,0,{side},{side}"}


def heavy_cases(model: Model, photograph: bytes) -> list[list[Case]]:
    """Return what each of two clients keeps sending: medium requests; and large, abandoned and refused ones."""

    def answered(fields: Any, side: int) -> Case:
        concept = model.concept([(fields["exemplar_0"], (0, 0, side, side))])
        return Case("localise", fields, model.find(fields["image"], concept).to_dict())

    medium, large = (answered(tiled_search(photograph, size, 32), 32) for size in ((800, 600), (2000, 1500)))
    abandoned = Case("localise", tiled_search(photograph, (4000, 3000), 20), "gone", {"timeout": 10})
    return [[medium], [abandoned, Case("localise", tiled_search(photograph, (6000, 4000), 12), "cost"), large]]


def bad_cases(content: bytes) -> list[Case]:
    """Return requests that must be refused, built around one image file's `content`."""
    image: dict[str, bytes | str] = {"image": content}
    return [
        Case("proposals", image | {"treshold": "0.5"}, "field"),
        Case("proposals", image | {"top": "-1"}, "value"),
        Case("proposals", {"image": b"not an image"}, "image"),
        Case("proposals", {"image": content[: len(content) // 2]}, "image"),
        Case("saliency", {"image": png_bytes(Image.new("1", (9000, 9000)))}, "pixels"),
        Case("detect", image, "concept"),
        Case("identify", image | {"exemplar_0": content, "box_0": "0,0,99999,9"}, "concept"),
        Case("proposals", image, "key", {"key": "wrong"}),
        Case("proposals", {}, "form", {"data": b'{"image": '}),
        Case("find", image, "endpoint"),
    ]
