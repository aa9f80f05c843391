"""The four endpoints as plain functions of form fields. Nothing here knows of TorchServe."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from PIL import Image

from popout.concept import Concept
from popout.errors import PopoutError, TooLargeError
from popout.model import Model
from popout.result import png_bytes, scored
from popout.serving.gate import read_request


@dataclass(frozen=True)
class Reply:
    status: int
    content_type: str
    body: bytes


def answer(model: Model, concepts: Mapping[str, Concept], endpoint: str, fields: Mapping[str, bytes]) -> Reply:
    try:
        request = read_request(endpoint, fields, concepts)
        if endpoint == "identify" and request.concept:
            return _json(200, **scored(request.image.rgb, model.identify(request.image, request.concept)))
        if request.concept:
            found = model.find(request.image, request.concept, **request.options)
        else:
            found = model.discover(request.image, **request.options)
    except PopoutError as error:
        status = 413 if isinstance(error, TooLargeError) else 422
        return _json(status, code=status, type=type(error).__name__, message=str(error))  # as TorchServe's own errors
    if endpoint == "saliency":
        return Reply(200, "image/png", png_bytes(Image.fromarray((found.saliency * 255 + 0.5).astype(np.uint8))))
    return _json(200, **found.to_dict())


def _json(status: int, **fields: object) -> Reply:
    named = {"image": "image"} if status == 200 else {}  # TorchServe passes on the field's name, but not the file's
    return Reply(status, "application/json", json.dumps(named | fields).encode() + b"\n")
