"""`popout.search`: the best matches for a concept in a large collection."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from popout.annotation.cluster import kept_model
from popout.errors import InputError, OnError
from popout.io.exemplars import ExemplarLike, read_concept
from popout.io.manifest import Manifest
from popout.io.model_source import model_folder, portable_name
from popout.io.terminal import print_error
from popout.model import Model
from popout.retrieval.collection import Changes, Collection, Hit
from popout.retrieval.gallery import check_gallery_folder, write_gallery
from popout.retrieval.options import SMALLEST, TOP, check_search_options
from popout.structures.concept import Concept

PathLike = str | os.PathLike[str]


def search(
    folders: PathLike | Iterable[PathLike],
    concept: Concept | ExemplarLike | Iterable[ExemplarLike],
    top: int = TOP,
    *,
    store: PathLike | None = None,
    out: PathLike | None = None,
    threshold: float = 0.5,
    smallest: int = SMALLEST,
    every: int | str | None = None,
    checks: int | None = None,
    update: bool = True,
    scheduler: str | None = None,
    model: Model | PathLike | None = None,
    device: str = "auto",
    on_error: OnError = print_error,
    on_update: Callable[[Changes], object] = lambda changes: None,
) -> list[Hit]:
    """Return the `top` images or video frames that best show the concept, as (path, Result) pairs, best first.

    `folders` are folders, images or videos. `concept` is a `Concept`, or the exemplars of one. The first call indexes
    the files in `store`, by default in the user's cache folder. Later calls index only what is new or changed, and
    with `update=False` don't look for changes. With a `scheduler`, a Dask cluster does the indexing.

    Large images are tiled to show objects of `smallest` pixels. Videos are sampled by `every`, by default "1s". The
    model checks the index's best `checks` candidates, and keeps the boxes that score `threshold` or more. A result's
    score is `find`'s, raised towards 1 if the object looks like the very one that an exemplar shows.

    `out` is a folder for a gallery of the hits. `on_error` gets the error of each file that is left out, and
    `on_update` what was done to the store.
    """
    check_search_options(top, threshold, checks, smallest, every)
    inputs = [_path(given) for given in ([folders] if isinstance(folders, str | os.PathLike) else folders)]
    if not any(given.exists() for given in inputs):
        raise InputError(f"there is no folder or file {', '.join(map(str, inputs)) or 'to search'}")
    if out is not None:
        check_gallery_folder(_path(out))
    concept = concept if isinstance(concept, Concept) else read_concept(concept)
    if not isinstance(model, Model):
        folder = model_folder(model)
        model = kept_model(portable_name(folder), device, Manifest.read(folder).fingerprint)
    collection = Collection(inputs, model, on_error, None if store is None else _path(store), int(smallest), every)
    if update:
        on_update(collection.update(scheduler, device))
    else:
        collection.recall()
    hits = collection.search(concept, top, threshold, checks)
    if out is not None:
        write_gallery(_path(out), concept, hits)
    return hits


def _path(given: PathLike) -> Path:
    return Path(given).expanduser()
