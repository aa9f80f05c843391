"""`popout annotate`: the steps from a folder of images to an exported data set."""

import os
import pickle
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from statistics import fmean

from popout.annotation.corrections import Correction, corrections_to_bytes, merge_corrections, read_corrections
from popout.annotation.feedback import with_exemplars
from popout.annotation.image_files import ImageFile, list_image_files, random_sample
from popout.annotation.inputs import (
    ChosenModel,
    PathLike,
    Supervision,
    choose_model,
    follow_moves,
    keep_exemplars,
    read_supervision,
)
from popout.annotation.labeller import Labeller
from popout.annotation.matching import ImageMatcher
from popout.annotation.out_folder import REVIEWED, OutFolder, claimed
from popout.annotation.outputs import CONCEPTS, OUTPUTS, WRITERS, output_names, save_concepts
from popout.annotation.predict import PredictionTask, Request, Traced
from popout.annotation.prediction_cache import PredictionCache
from popout.annotation.predictions import OBJECT
from popout.annotation.publishing import Publisher, hide_from_readers
from popout.annotation.review import PAGE, write_page
from popout.annotation.stability import assign_splits, number_classes, statistics_sample
from popout.annotation.summary import Estimate, Summary
from popout.annotation.workers import Workers, in_process, on_cluster, precision_on
from popout.errors import InputError, ModelError, OnError
from popout.io.exports.export import Export, LabelledImage
from popout.io.folders import THUMBNAILS
from popout.io.images import image_size
from popout.io.options import MASK_FORMATS, check_annotate_options, check_class_count
from popout.io.progress import track
from popout.model import Model
from popout.structures.concept import Concept
from popout.structures.saving import write_atomically

TRIAL = "sample"  # The subfolder for a sample's outputs, where they would otherwise replace more labels.


def annotate(
    folder: PathLike,
    out: PathLike,
    *,
    examples: PathLike | None = None,
    tags: PathLike | None = None,
    review: PathLike | None = None,
    format: str | None = None,
    threshold: float | None = None,
    masks: bool | None = None,
    rounds: int | None = None,
    links: bool | None = None,
    sample: int | None = None,
    scheduler: str | None = None,
    model: Model | PathLike | None = None,
    device: str = "auto",
    on_fault: OnError | None = None,
) -> Summary:
    """Label the images below `folder` from `examples`, from `tags` or from nothing, and write a data set in `out`.

    `review` is a file of corrections saved by the review page. `format` is "coco", "voc" or "yolo". Boxes that score
    under `threshold` are left out, and `masks` adds instance masks to COCO and YOLO. `rounds` counts the rounds of
    training on tags. With `links`, the export links to the images in place of copying them. `sample` labels only
    that many random images, and estimates the whole job. `scheduler` is the address of a Dask cluster.

    `out` remembers the examples or tags, the model and the options from `format` to `links`, so None means "as
    before". At first that is the model "accurate", COCO, a threshold of 0.5, no masks, 3 rounds and no links.
    An input that can't be used is left out, listed in the summary's `faults`, and passed to `on_fault` at once.
    """
    check_annotate_options(examples, tags, format, threshold, masks, rounds, sample)
    fresh = read_corrections(Path(review)) if review else []
    root, summary = _checked_folder(Path(folder), Path(out)), Summary(Path(out))

    def on_error(error: InputError) -> None:
        summary.faults.append(str(error))
        if on_fault:
            on_fault(error)

    with claimed(Path(out), on_error) as out_folder, tempfile.TemporaryDirectory() as scratch:
        _remember_options(out_folder, format, threshold=threshold, masks=masks, rounds=rounds, links=links)
        follow_moves(out_folder, root)
        run = _Run(out_folder, choose_model(out_folder, model), summary, on_error)
        if out_folder.state.masks and run.model.manifest.method == "paper":
            raise ModelError("a `paper` model makes no instance masks; give --no-masks, or --model fast or accurate")
        named = {kind: Path(path) for kind, path in (("examples", examples), ("tags", tags)) if path}
        run.read_inputs(root, named, fresh, Path(scratch))
        chosen = sorted(random_sample(run.images, sample), key=lambda image: image.name) if sample else run.images
        whole = len(chosen) == len(run.images)
        trial = not whole and (out_folder.state.finished or len(chosen) < out_folder.state.labelled)
        publisher = out_folder.publisher(TRIAL if trial else "")
        publisher.check()
        run.save()  # If the run is killed from here on, the next one needs neither its options nor its review.

        with run.started(device, scheduler) as (workers, cache):
            run.predict(chosen, workers, cache)
            if not (done := [image for image in chosen if image.key in cache]):
                raise InputError(f"none of the images in {folder} can be read: {run.first_image_error}")
            labeller = run.fit(done, cache)
            if out_folder.state.masks:
                run.trace(done, labeller, workers, cache)
        run.export(done, labeller, cache, publisher, whole, trial)
        run.save()
        keep_exemplars(out_folder, run.given.examples)
        if sample:
            summary.estimate = _estimate(cache, done, run.images, publisher)
    return summary


def _checked_folder(folder: Path, out: Path) -> Path:
    """Return the absolute path of the folder to label, which must not be among the job's own outputs."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    root, out = folder.resolve(), out.resolve()
    outputs = (out / name for name in (TRIAL, THUMBNAILS, *output_names(list(OUTPUTS))))
    if root == out or any(root.is_relative_to(output) for output in outputs):
        raise InputError(f"{out} holds the images to label, which `popout annotate` didn't write; give another --out")
    return root


def _remember_options(out: OutFolder, format: str | None, **options: float | None) -> None:
    """Put the options that this run gives in the folder's state. The others stay as they were."""
    for name, value in options.items():
        if value is not None:  # The conversion is for NumPy's numbers, which JSON can't hold.
            setattr(out.state, name, {"threshold": float, "rounds": int}.get(name, bool)(value))
    masks_lack_a_place = options["masks"] and set(MASK_FORMATS).isdisjoint(out.state.formats)
    format = format or ("coco" if masks_lack_a_place or not out.state.formats else None)
    out.state.formats = sorted({*out.state.formats, *filter(None, [format])})


@dataclass
class _Run:
    """One run of a job. Its methods are the steps, in their order."""

    out: OutFolder
    model: ChosenModel
    summary: Summary
    on_error: OnError
    images: list[ImageFile] = field(default_factory=list)  # To label. With tags, only those that have any.
    given: Supervision = field(default_factory=Supervision)
    corrections: list[Correction] = field(default_factory=list)  # All so far, even on images that are gone.
    applied: list[Correction] = field(default_factory=list)  # Those of them that this run uses.
    concepts: dict[str, Concept] = field(default_factory=dict)  # The examples, with exemplars from corrections.
    first_image_error: InputError | None = None

    def read_inputs(self, folder: Path, named: dict[str, Path], fresh: list[Correction], scratch: Path) -> None:
        """List the images, and read the examples or tags and the corrections."""
        everything = list_image_files(folder, self._on_image_error)
        matcher = ImageMatcher(everything, self.out.thumbnails, self.model.manifest.drafts)
        self.given = given = read_supervision(self.out, named, matcher, scratch, self.on_error)
        self.images = [image for image in everything if image.key in given.tags or not given.tags]
        self.summary.source, self.summary.untagged = given.path, len(everything) - len(self.images)
        if given.from_copy:
            self.summary.notes.append("The job used its own copy of the examples or tags, which are gone or unusable")
        self._read_corrections(fresh, matcher)
        if not given.tags:
            boxes = given.renamed + self.applied
            self.concepts = with_exemplars(given.examples.concepts, boxes, matcher.by_key, self.on_error)
            check_class_count(len(self.concepts))

    def _read_corrections(self, fresh: list[Correction], matcher: ImageMatcher) -> None:
        """Add the `fresh` corrections to the stored ones, each on its image as that is named and stored now."""
        file, found, gone = self.out.path / REVIEWED, [], set()
        for given, is_fresh in ((read_corrections(file) if file.exists() else [], False), (fresh, True)):
            for correction in given:
                moved = correction.follow(matcher)
                found += [(one, is_fresh) for one in moved or [correction]]
                changed = matcher.by_name.get(correction.image)
                if not moved and (is_fresh or (changed and not self.out.thumbnails.path(changed.key).exists())):
                    gone.add(correction.image)
        sizes = dict(_sizes(matcher.by_key[key] for key in {one.key for one, _ in found} & matcher.by_key.keys()))
        usable, unusable = [], []
        for correction, is_fresh in found:
            try:
                if correction.key in sizes:
                    correction.check_fits(*sizes[correction.key])
                usable.append(correction)
            except InputError as error:
                if is_fresh:
                    raise InputError(f"{error}, so none of the review's corrections was applied") from None
                unusable.append(correction)
                self.on_error(InputError(f"{error}, and is unused; delete its line from {file}"))
        for name in sorted(gone):
            self.on_error(InputError(f"{name} has changed or left the folder since its review, which is unused"))
        merged = list(chain(*merge_corrections(usable).values()))
        self.corrections, self.applied = unusable + merged, [one for one in merged if one.key in sizes]

    @contextmanager
    def started(self, device: str, scheduler: str | None) -> Iterator[tuple[Workers, PredictionCache]]:
        """Give the workers that run the model, and the cache of what they return."""
        state, fingerprint = self.out.state, self.model.manifest.fingerprint
        task = PredictionTask(self.model.source, device, fingerprint, tuple(self.concepts.values()))
        own = precision_on("auto")
        with on_cluster(task, scheduler) if scheduler else in_process(task, self.model.folder) as workers:
            # A later run without the cluster, as for another format, goes on with the cluster's predictions.
            precisions = workers.precisions + ([] if scheduler else state.cluster_precisions.get(own, []))
            yield workers, (cache := PredictionCache(self.out.work, self.out.thumbnails, task, precisions))
        if scheduler:
            state.cluster_precisions = {own: cache.precisions}

    def predict(self, images: list[ImageFile], workers: Workers, cache: PredictionCache) -> None:
        """Search those of the `images` that have no predictions yet."""
        missing = {image.key: image for image in images if image.key not in cache}
        self._fill(cache, [Request(image) for image in missing.values()], workers, "Images")
        for copy in (image for image in images if image.key not in cache and image != missing[image.key]):
            self.on_error(InputError(f"{copy.path} has the same bytes as {missing[copy.key].path}, so is left out too"))

    def fit(self, images: list[ImageFile], cache: PredictionCache) -> Labeller:
        """Return the labeller of the `images`, which has learnt from the tags and the corrections."""
        state, given, keys = self.out.state, self.given, {image.key for image in images}
        corrections = merge_corrections(one for one in given.drawn + self.applied if one.key in keys)
        sample, method = statistics_sample(state.sample, images, given.tags, cache), self.model.manifest.method
        return Labeller(cache.read, sample, bool(self.concepts), given.tags, state.rounds, method, corrections)

    def trace(self, images: list[ImageFile], labeller: Labeller, workers: Workers, cache: PredictionCache) -> None:
        """Outline the boxes that will be exported, the user's own included, unless an earlier run did."""
        requests = []
        for image in {image.key: image for image in images}.values():
            exported = (label.xyxy for label in labeller(image.key)[1] if label.score >= self.out.state.threshold)
            known = cache.traced(image.key).outlines
            if boxes := tuple(box for box in exported if box not in known):
                requests.append(Request(image, boxes))
        self._fill(cache, requests, workers, "Masks")

    def _fill(self, cache: PredictionCache, requests: list[Request], workers: Workers, title: str) -> None:
        if not requests:
            return
        with closing(workers.predict(requests)) as outcomes:
            for image, outcome in track(outcomes, title, len(requests)):
                if isinstance(outcome, InputError):
                    self._on_image_error(outcome)
                elif isinstance(outcome, Traced):
                    cache.add_traced(image.key, outcome)
                else:
                    cache.write(image.key, outcome)
                    self.summary.encoded += 1

    def _on_image_error(self, error: InputError) -> None:
        self.first_image_error = self.first_image_error or error
        self.on_error(error)

    def export(
        self,
        images: list[ImageFile],
        labeller: Labeller,
        cache: PredictionCache,
        publisher: Publisher,
        whole: bool,
        trial: bool,
    ) -> None:
        """Label the `images`, and publish the data set and the review page.

        They are the `whole` folder or a sample. A `trial` leaves no trace on the main outputs' splits and classes.
        """
        state, given, keys = self.out.state, self.given, {image.key for image in images}
        classes = {*self.concepts, *chain(*given.tags.values())} or {OBJECT}
        names = sorted(classes | {one.label for one in chain(*labeller.corrections.values()) if one.yes})
        numbers = number_classes(state, given.examples, names, supervised=bool(state.inputs))
        appearances, splits = {key: cache.appearance(key) for key in keys}, state.splits
        self.corrections = [replace(c, appearance=appearances.get(c.key, c.appearance)) for c in self.corrections]
        if state.formats != ["coco"]:
            splits = assign_splits(splits, appearances, self.out.thumbnails)

        def labelled() -> Iterator[LabelledImage]:
            self.summary.boxes = Counter(dict.fromkeys(names, 0))
            for file in track(images, "Labelling"):
                split, appearance = splits.get(file.key, "train"), appearances[file.key]
                (size, labels), outlines = labeller(file.key), cache.traced(file.key).outlines if state.masks else {}
                labels = [replace(label, outline=outlines.get(label.xyxy)) for label in labels]
                image = LabelledImage(file.path, file.name, file.key, size, labels, split, appearance)
                self.summary.add(image.above(state.threshold))
                yield image

        with self.out.staging() as staged, _spooled(labelled(), self.out.work) as replay:
            home, threshold, earlier = publisher.home, state.threshold, publisher.image_sources
            kept = lambda: (image.above(threshold) for image in replay())  # noqa: E731
            export = Export(staged, home, kept, numbers, state.masks, state.links, earlier)
            for format in state.formats:
                WRITERS[format](export)
            save_concepts(self.concepts, staged / CONCEPTS)
            write_page(staged, home, self.out.thumbnails.folder, replay(), names, threshold, self.applied)
            if not trial:
                state.class_numbers, state.splits = numbers, splits
                state.labelled, state.finished = len(images), whole
                state.sample = labeller.sample if whole else state.sample
                state.user_class_numbers = given.examples.class_numbers or state.user_class_numbers
            aside = publisher.publish(staged, export.sources)
        (home / CONCEPTS).mkdir(exist_ok=True)
        if trial:
            hide_from_readers(home)
            self.summary.out /= TRIAL
            self.summary.notes.append(f"The earlier labels are unchanged, and this sample's are in {self.summary.out}")
        if aside:
            self.summary.notes.append(f"Files that another program changed or made were in the way: see {aside}")

    def save(self) -> None:
        """Store the corrections and the state."""
        if self.corrections:
            write_atomically(self.out.path / REVIEWED, corrections_to_bytes(self.corrections))
        self.out.save()


def _sizes(images: Iterable[ImageFile]) -> Iterator[tuple[str, tuple[int, int]]]:
    """Yield the key and the upright size of each image whose header can be read."""
    for image in images:
        try:
            yield image.key, image_size(image.path)
        except InputError:  # The job reports this image when it comes to predict on it.
            continue


@contextmanager
def _spooled(images: Iterable[LabelledImage], folder: Path) -> Iterator[Callable[[], Iterator[LabelledImage]]]:
    """Hold the `images` in an unnamed file in `folder`, and give a function that reads them again from the start."""
    with tempfile.TemporaryFile(dir=folder) as spool:
        for image in images:
            pickle.dump(image, spool)
        end = spool.seek(0, os.SEEK_END)

        def replay() -> Iterator[LabelledImage]:
            position = 0  # Each reader has its own, since several may take turns.
            while position < end:
                spool.seek(position)
                image, position = pickle.load(spool), spool.tell()
                yield image

        yield replay


def _estimate(cache: PredictionCache, done: list[ImageFile], images: list[ImageFile], publisher: Publisher) -> Estimate:
    """Estimate the job on all `images` from the sample that is `done` and published."""
    left = len({image.key for image in images if image.key not in cache})
    seconds = fmean(cache.read(image.key).seconds + cache.traced(image.key).seconds for image in done)
    sizes = {path: (publisher.home / path).lstat().st_size for path in publisher.written if path != PAGE}
    concepts = sum(size for path, size in sizes.items() if path.startswith(CONCEPTS))  # The work folder has a copy.
    growing = sum(sizes.values()) - concepts + sum(cache.size(image.key) for image in done)
    return Estimate(len(images), left * seconds, 2 * concepts + round(growing * len(images) / len(done)))
