"""A client for `popout serve`. It never imports torch."""

import io
import os
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import requests
from PIL import Image
from requests.adapters import HTTPAdapter, Retry

from popout.errors import InputError, ServerError, TooLargeError
from popout.io.exemplars import exemplar_list, split_exemplar
from popout.io.images import ImageLike, upright
from popout.serving.replies import KEY_VARIABLE
from popout.structures.result import png_bytes


class Client:
    """A connection to a popout server, with the verbs of a `Model`.

    Images and exemplars are given as to a `Model`. In place of exemplars, `concept` may name one that the server has.
    `key` defaults to POPOUT_API_KEY, and `timeout` is in seconds. A request that meets a full queue, a stopped worker
    or a restarting server is sent again, at most `retries` times. A refused input raises `InputError`, and any other
    failure `ServerError`.
    """

    def __init__(
        self, url: str = "http://127.0.0.1:8080", key: str | None = None, timeout: float = 600, retries: int = 6
    ) -> None:
        key = (key or os.environ.get(KEY_VARIABLE, "")).strip()
        if not (key and key.isascii() and key.isprintable()):
            raise InputError(f"give the server's key, or set {KEY_VARIABLE}")
        self._url, self._timeout, self._session = url.rstrip("/"), timeout, requests.Session()
        # A proxy named in the environment is not used for this machine's own addresses.
        self._session.trust_env = urlsplit(url).hostname not in ("127.0.0.1", "localhost", "::1")
        self._session.auth = lambda request: request.headers.update(Authorization=f"Bearer {key}") or request
        retry = Retry(
            retries,
            allowed_methods=None,
            status_forcelist=[503],
            backoff_factor=0.5,
            raise_on_status=False,
            respect_retry_after_header=False,  # Waiting only its one second each time would give up too soon.
        )
        self._session.mount(self._url, HTTPAdapter(max_retries=retry))

    def find(
        self, image: ImageLike, like: Any = (), unlike: Any = (), concept: str | None = None, threshold: float = 0.5
    ) -> dict[str, Any]:
        """Find a concept in `image`. Returns the fields that `popout find --json` prints, and "model"."""
        return self._post("localise", image, like, unlike, concept=concept, threshold=threshold).json()

    def identify(
        self, image: ImageLike, like: Any = (), unlike: Any = (), concept: str | None = None
    ) -> dict[str, Any]:
        """Score one cropped object. The result's "score" is the probability that it is of the concept's class."""
        return self._post("identify", image, like, unlike, concept=concept).json()

    def discover(
        self, image: ImageLike, top: int = 10, threshold: float = 0.5, sampling: str | None = None
    ) -> dict[str, Any]:
        """Find what stands out in `image`. Returns the fields that `popout discover --json` prints, and "model"."""
        return self._post("proposals", image, top=top, threshold=threshold, sampling=sampling).json()

    def saliency(self, image: ImageLike, like: Any = (), unlike: Any = (), concept: str | None = None) -> np.ndarray:
        """Return `find`'s map or, with no exemplars and no concept, `discover`'s, as (H, W) float32 in [0, 1]."""
        picture = self._post("saliency", image, like, unlike, concept=concept).content
        return np.asarray(Image.open(io.BytesIO(picture)), np.float32) / 255

    def _post(
        self, endpoint: str, image: ImageLike, like: Any = (), unlike: Any = (), **options: object
    ) -> requests.Response:
        files, fields = {"image": _content(image)}, {name: str(v) for name, v in options.items() if v is not None}
        for i, (source, box) in enumerate(map(split_exemplar, exemplar_list(like))):
            files[f"exemplar_{i}"] = _content(source)
            fields |= {} if box is None else {f"box_{i}": ",".join(map(str, box))}
        for i, (source, box) in enumerate(map(split_exemplar, exemplar_list(unlike))):
            if box is not None:
                raise InputError("over HTTP, a counter-example has no box; crop it")
            files[f"unlike_{i}"] = _content(source)
        try:
            response = self._session.post(
                f"{self._url}/predictions/{endpoint}", fields, files=files, timeout=self._timeout
            )
            if response.ok:
                return response
            message = response.json()["message"]
        except (requests.RequestException, LookupError, TypeError) as error:
            raise ServerError(f"no popout server answers at {self._url}: {error}") from error
        raise {413: TooLargeError, 422: InputError}.get(response.status_code, ServerError)(message)


def _content(image: ImageLike) -> bytes:
    """Return the bytes to upload: a file as it is, and pixels as a PNG."""
    if isinstance(image, str | os.PathLike):
        try:
            return Path(image).read_bytes()
        except OSError as error:
            raise InputError(f"{image} can't be read: {error.strerror}") from None
    if isinstance(image, bytes):
        return image
    return png_bytes(upright(image))
