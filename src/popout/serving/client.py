"""A client for `popout serve`. It never imports torch."""

import io
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import numpy as np
import requests
from PIL import Image
from requests.adapters import HTTPAdapter, Retry

from popout.errors import InputError, ServerError, TooLargeError
from popout.io.exemplars import exemplar_list, split_exemplar
from popout.io.images import ImageLike, upright
from popout.serving.replies import ADMIN_KEY_VARIABLE, KEY_VARIABLE
from popout.structures.concept import SUFFIX, Concept
from popout.structures.result import png_bytes


class Client:
    """A connection to a popout server, with the verbs of a `Model`.

    Images and exemplars are given as to a `Model`. In place of exemplars, `concept` may name one that the server has.
    `key` defaults to POPOUT_API_KEY, and `admin_key`, which changing concepts needs, to POPOUT_ADMIN_KEY. `timeout` is
    in seconds. A request that meets a full queue, a stopped worker or a restarting server is sent again, at most
    `retries` times. A refused input raises `InputError`, and any other failure `ServerError`.
    """

    def __init__(
        self,
        url: str = "http://127.0.0.1:8080",
        key: str | None = None,
        timeout: float = 600,
        retries: int = 6,
        admin_key: str | None = None,
    ) -> None:
        admin_key = (admin_key or os.environ.get(ADMIN_KEY_VARIABLE, "")).strip()
        key = (key or os.environ.get(KEY_VARIABLE, "")).strip() or admin_key
        if not (key and (key + admin_key).isascii() and (key + admin_key).isprintable()):
            raise InputError(f"give the server's key, or set {KEY_VARIABLE}")
        self._key, self._admin_key = key, admin_key or key
        self._url, self._timeout, self._session = url.rstrip("/"), timeout, requests.Session()
        # A proxy named in the environment is not used for this machine's own addresses.
        self._session.trust_env = urlsplit(url).hostname not in ("127.0.0.1", "localhost", "::1")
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
        self,
        image: ImageLike,
        like: Any = (),
        unlike: Any = (),
        concept: str | None = None,
        threshold: float = 0.5,
        masks: bool = False,
    ) -> dict[str, Any]:
        """Find a concept in `image`. Returns the fields that `popout find --json` prints, and "model".

        With `masks`, each box has a "mask": a list of polygons, each as [x0, y0, x1, y1, ...].
        """
        return self._post(
            "localise", image, {"": like}, unlike, concept=concept, threshold=threshold, masks=masks
        ).json()

    def detect(
        self,
        image: ImageLike,
        concepts: Iterable[str] | str | None = None,
        threshold: float = 0.5,
        masks: bool = False,
        like: Mapping[str, Any] | None = None,
        unlike: Any = (),
    ) -> dict[str, Any]:
        """Find several classes that compete. Returns what `find` does, with a "label" on each box.

        `concepts` are names that the server has, and `like` maps further names to their exemplars, for all of which
        the counter-examples `unlike` hold. With neither, a trained model finds its own classes.
        """
        names = [concepts] if isinstance(concepts, str | Concept) else list(concepts or ())
        if isinstance(concepts, Mapping) or not all(isinstance(name, str) for name in names):
            raise InputError("concepts are names that the server has; give exemplars as like={name: exemplars}")
        if not isinstance(like or {}, Mapping) or not all(n and exemplar_list(e) for n, e in (like or {}).items()):
            raise InputError("like must map each class's name to one or more exemplars")
        return self._post("detect", image, like or {}, unlike, concepts=names, threshold=threshold, masks=masks).json()

    def identify(
        self, image: ImageLike, like: Any = (), unlike: Any = (), concept: str | None = None
    ) -> dict[str, Any]:
        """Score one cropped object. The result's "score" is the probability that it is of the concept's class."""
        return self._post("identify", image, {"": like}, unlike, concept=concept).json()

    def discover(
        self, image: ImageLike, top: int = 10, threshold: float = 0.5, sampling: str | None = None, masks: bool = False
    ) -> dict[str, Any]:
        """Find what stands out in `image`. Returns the fields that `popout discover --json` prints, and "model"."""
        return self._post("proposals", image, {}, top=top, threshold=threshold, sampling=sampling, masks=masks).json()

    def saliency(self, image: ImageLike, like: Any = (), unlike: Any = (), concept: str | None = None) -> np.ndarray:
        """Return `find`'s map or, with no exemplars and no concept, `discover`'s, as (H, W) float32 in [0, 1]."""
        picture = self._post("saliency", image, {"": like}, unlike, concept=concept).content
        return np.asarray(Image.open(io.BytesIO(picture)), np.float32) / 255

    def concepts(self) -> list[str]:
        """Return the names of the server's concepts."""
        return self._send("GET", "/concepts").json()["concepts"]

    def classes(self) -> list[str]:
        """Return the classes of the server's model, which has some only if it was trained."""
        return self._send("GET", "/concepts").json()["classes"]

    def add_concept(self, name: str, like: Any, unlike: Any = ()) -> None:
        """Add or replace one of the server's concepts. `like` is its exemplars, a `Concept`, or a concept's file."""
        saved = isinstance(like, Concept) or (isinstance(like, str | os.PathLike) and Path(like).suffix == SUFFIX)
        files, fields = _exemplar_fields({"": () if saved else like}, unlike)
        if saved:
            files["file"] = like.to_bytes() if isinstance(like, Concept) else _content(like)
        self._send("PUT", _concept_path(name), data=fields, files=files)

    def remove_concept(self, name: str) -> None:
        """Remove one of the server's concepts, and delete its file there."""
        self._send("DELETE", _concept_path(name))

    def _post(
        self, endpoint: str, image: ImageLike, like: Mapping[str, Any], unlike: Any = (), **options: Any
    ) -> requests.Response:
        files, fields = _exemplar_fields(like, unlike)
        fields |= {name: v if isinstance(v, list) else str(v) for name, v in options.items() if v is not None}
        return self._send("POST", f"/predictions/{endpoint}", data=fields, files={"image": _content(image)} | files)

    def _send(self, method: str, path: str, **body: Any) -> requests.Response:
        def authorise(request: Any) -> Any:
            request.headers["Authorization"] = f"Bearer {self._admin_key if method in ('PUT', 'DELETE') else self._key}"
            return request

        try:
            response = self._session.request(method, self._url + path, auth=authorise, timeout=self._timeout, **body)
            if response.ok:
                return response
            kind, message = response.json()["type"], response.json()["message"]
        except (requests.RequestException, LookupError, TypeError) as error:
            raise ServerError(f"no popout server answers at {self._url}: {error}") from error
        other = InputError if kind == "InputError" else ServerError
        raise {413: TooLargeError, 422: InputError}.get(response.status_code, other)(message)


def _concept_path(name: str) -> str:
    if "/" in name or not name.strip("."):  # These would be read as another path.
        raise InputError(f"{name!r} can't be a concept's name; leave out slashes, and dots at the start")
    return f"/concepts/{quote(name)}"


def _exemplar_fields(like: Mapping[str, Any], unlike: Any) -> tuple[dict[str, bytes], dict[str, Any]]:
    """Return the files and the texts of a form. `like` has the exemplars of each label, which is "" but in `detect`."""
    files, fields = dict[str, bytes](), dict[str, Any]()
    labelled = [(label, *split_exemplar(one)) for label, given in like.items() for one in exemplar_list(given)]
    for i, (label, source, box) in enumerate(labelled):
        files[f"exemplar_{i}"] = _content(source)
        fields |= {f"label_{i}": label} if label else {}
        fields |= {} if box is None else {f"box_{i}": ",".join(map(str, box))}
    for i, (source, box) in enumerate(map(split_exemplar, exemplar_list(unlike))):
        if box is not None:
            raise InputError("over HTTP, a counter-example has no box; crop it")
        files[f"unlike_{i}"] = _content(source)
    return files, fields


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
