"""Feeding a stream of images to a method in batches, so that a GPU and the host seldom wait for each other."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from popout.errors import InputError
from popout.inference.threads import in_threads
from popout.structures.scene import Scene

BATCH_PIXELS = 30_000_000  # The most pixels of decoded images in one batch, and about the most that wait for it.
FIRST_AHEAD = 4  # Images that are decoded ahead before the size of any is known.


def in_batches[Item, Outcome](
    images: Iterable[Item],
    read: Callable[[Item], Scene],
    start: Callable[[list[Scene]], Callable[[], Sequence[Outcome]]],
    size: int,
    overlap: bool,
) -> Iterator[Outcome | InputError]:
    """Yield each image's outcome, or the error that reading it caused, in order.

    `start` begins the work on up to `size` scenes, and returns a function that finishes it. With `overlap`, threads
    read ahead, and a batch is finished only after the next one has been started.
    """
    earlier: Iterable[Outcome | InputError] = ()
    for batch in _batches(_scenes(images, read, size if overlap else 0), size):
        scenes = [scene for scene in batch if isinstance(scene, Scene)]
        started = _finished(batch, start(scenes) if scenes else tuple)
        yield from earlier if overlap else started
        earlier = started
    yield from earlier


def attempted[Item, Outcome](work: Callable[[Item], Outcome], item: Item) -> Outcome | InputError:
    """Return the outcome of `work` on one item, or the error that the item caused."""
    try:
        return work(item)
    except InputError as error:
        return error


def or_raise[Outcome](outcome: Outcome | InputError) -> Outcome:
    """Return the outcome for one item of a batch, or raise the error that the item caused."""
    if isinstance(outcome, InputError):
        raise outcome
    return outcome


def _scenes[Item](
    images: Iterable[Item], read: Callable[[Item], Scene], most_ahead: int
) -> Iterator[Scene | InputError]:
    if not most_ahead:
        yield from (attempted(read, image) for image in images)
        return
    largest = 0

    def ahead() -> int:
        return min(most_ahead, BATCH_PIXELS // largest) if largest else FIRST_AHEAD

    for scene in in_threads(lambda image: attempted(read, image), images, ahead):
        if isinstance(scene, Scene):
            largest = max(largest, scene.raster.preview.width * scene.raster.preview.height)
        yield scene


def _batches(scenes: Iterable[Scene | InputError], size: int) -> Iterator[list[Scene | InputError]]:
    batch, pixels = [], 0
    for scene in scenes:
        batch.append(scene)
        pixels += scene.width * scene.height if isinstance(scene, Scene) else 0
        if len(batch) >= size or pixels >= BATCH_PIXELS:
            yield batch
            batch, pixels = [], 0
    if batch:
        yield batch


def _finished[Outcome](
    batch: list[Scene | InputError], finish: Callable[[], Sequence[Outcome]]
) -> Iterator[Outcome | InputError]:
    outcomes = iter(finish())
    for scene in batch:
        yield next(outcomes) if isinstance(scene, Scene) else scene
