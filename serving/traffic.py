"""Valid and invalid requests for the load test, each with the response that it must get."""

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
from popout.structures.result import png_bytes
from serving.local import LocalServer

CONCEPT = "sought"


@dataclass(frozen=True)
class Outcome:
    """What happened to one request. `right` says whether the response was the expected one."""

    status: int  # It is 0 if the connection failed.
    right: bool
    seconds: float
    version: str


@dataclass(frozen=True)
class Case:
    """One request and its expected response. `options` go to `LocalServer.post`."""

    endpoint: str
    fields: dict[str, bytes | str]
    expected: dict[str, Any] | np.ndarray | str  # The library's result, or the reason for a refusal.
    options: dict[str, Any] = field(default_factory=dict)

    def send(self, server: LocalServer) -> Outcome:
        """Send the request, time it, and check the response."""
        start = time.perf_counter()
        try:
            reply = server.post(self.endpoint, self.fields, **self.options)
        except requests.RequestException:
            return Outcome(0, False, time.perf_counter() - start, "")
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
        return len(given) == len(expected) and all(map(_agree, given, expected, [tolerance] * len(given)))
    return abs(given - expected) <= tolerance


def good_cases(model: Model, images: Sequence[Path], concepts: Path) -> list[Case]:
    """Return a request for every endpoint on every image, and save the concept that some name in `concepts`."""
    contents = [image.read_bytes() for image in images]
    named, cases = model.concept(contents[:4]), []
    named.save(concepts / f"{CONCEPT}.concept")
    for i, content in enumerate(contents):
        scene, sent = model.encode(content), model.concept([like := contents[i // 2]])
        image: dict[str, bytes | str] = {"image": content}
        cases += [
            Case("localise", image | {"concept": CONCEPT}, model.find(scene, named).to_dict()),
            Case("localise", image | {"exemplar_0": like, "threshold": "0.2"}, model.find(scene, sent, 0.2).to_dict()),
            Case("proposals", image | {"top": "5"}, model.discover(scene, 5).to_dict()),
            Case("identify", image | {"exemplar_0": like}, {"score": model.identify(scene, sent)}),
            Case("saliency", image, 255 * model.discover(scene).saliency),
        ]
    return cases


def bad_cases(content: bytes) -> list[Case]:
    """Return requests that must be refused, built around one image file's `content`."""
    image: dict[str, bytes | str] = {"image": content}
    return [
        Case("proposals", image | {"treshold": "0.5"}, "field"),
        Case("proposals", image | {"top": "-1"}, "value"),
        Case("proposals", {"image": b"not an image"}, "image"),
        Case("proposals", {"image": content[: len(content) // 2]}, "image"),
        Case("saliency", {"image": png_bytes(Image.new("1", (9000, 9000)))}, "pixels"),
        Case("localise", image, "concept"),
        Case("identify", image | {"exemplar_0": content, "box_0": "0,0,99999,9"}, "concept"),
        Case("proposals", image, "key", {"key": "wrong"}),
        Case("proposals", {}, "form", {"data": content}),
        Case("detect", image, "endpoint"),
    ]
