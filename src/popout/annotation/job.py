"""`popout annotate`: the steps from a folder of images to an exported data set."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from statistics import fmean

import numpy as np

from popout.annotation.by_tags import ByTags
from popout.annotation.corrections import Edit
from popout.annotation.edits import Edits
from popout.annotation.exporting import Labelled, Publication, publish
from popout.annotation.feedback import with_exemplars
from popout.annotation.gathering import Review, gather
from popout.annotation.image_files import ImageFile, list_sources, random_sample, with_keys
from popout.annotation.inputs import (
    ChosenModel,
    PathLike,
    Supervision,
    choose_model,
    follow_moves,
    keep_exemplars,
    learnt_model,
    read_supervision,
)
from popout.annotation.journal import write_edits
from popout.annotation.labeller import TOP, ByModel, Labeller, Sampled, Strategy
from popout.annotation.matching import ImageMatcher
from popout.annotation.naming import Naming
from popout.annotation.oddness import Oddness, described
from popout.annotation.out_folder import SUGGESTIONS, OutFolder, claimed
from popout.annotation.outputs import CONCEPTS, TRIAL, checked_source
from popout.annotation.predict import PredictionTask, Request, Traced
from popout.annotation.prediction_cache import PredictionCache
from popout.annotation.predictions import OBJECT, Predictions
from popout.annotation.publishing import Publisher
from popout.annotation.review import PAGE
from popout.annotation.stability import statistics_sample
from popout.annotation.summary import Estimate, Summary
from popout.annotation.workers import Workers, in_process, on_cluster, precision_on
from popout.errors import InputError, ModelError, OnError
from popout.io.classes import read_classes
from popout.io.options import check_annotate_options, check_class_count
from popout.io.progress import track
from popout.io.sampling import parse_every
from popout.model import Model
from popout.structures.concept import Concept

ODDNESS_SAMPLE = 300  # Each class's usual look is taken from this many images.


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
    every: int | str | None = None,
    sample: int | None = None,
    scheduler: str | None = None,
    model: Model | PathLike | None = None,
    device: str = "auto",
    on_fault: OnError | None = None,
) -> Summary:
    """Label the images below `folder` from `examples`, from `tags` or from nothing, and write a data set in `out`.

    A trained `model` needs no examples. `folder` may hold videos, or be one: `every` then says which frames to label,
    as a number of frames or as seconds, at first "1s".

    `review` is a file of corrections saved by the review page. `format` is "coco", "voc" or "yolo". Boxes that score
    under `threshold` are left out, and `masks` adds instance masks to COCO and YOLO. `rounds` counts the rounds of
    training on tags. With `links`, the export links to the images in place of copying them. `sample` labels only
    that many random images, and estimates the whole job. `scheduler` is the address of a Dask cluster.

    `out` remembers the examples or tags, the model and the options from `format` to `every`, so None means "as
    before". At first that is the model "accurate", COCO, a threshold of 0.5, no masks, 3 rounds and no links.
    An input that can't be used is left out, listed in the summary's `faults`, and passed to `on_fault` at once.
    """
    check_annotate_options(examples, tags, format, threshold, masks, rounds, sample)
    parse_every(1 if every is None else every)
    fresh = Review.read(Path(review)) if review else Review()
    root, summary = checked_source(Path(folder), Path(out)), Summary(Path(out))

    def on_error(error: InputError) -> None:
        summary.faults.append(str(error))
        if on_fault:
            on_fault(error)

    with claimed(Path(out), on_error) as out_folder, tempfile.TemporaryDirectory() as scratch:
        out_folder.state.remember(format, threshold=threshold, masks=masks, rounds=rounds, links=links, every=every)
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
        run.export(done, labeller, cache, whole, trial)
        run.save()
        keep_exemplars(out_folder, run.given.examples)
        if sample:
            summary.estimate = _estimate(cache, done, run.images, publisher)
    return summary


@dataclass
class _Run:
    """One run of a job. Its methods are the steps, in their order."""

    out: OutFolder
    model: ChosenModel
    summary: Summary
    on_error: OnError
    images: list[ImageFile] = field(default_factory=list)  # To label. With tags, only those that have any.
    given: Supervision = field(default_factory=Supervision)
    edits: Edits = field(default_factory=Edits)  # All so far, even on images that are gone.
    misfits: list[Edit] = field(default_factory=list)  # Stored boxes that are kept but can't be used.
    naming: Naming = field(default_factory=Naming)
    own_classes: list[str] = field(default_factory=list)  # Those of a trained model, if this run seeks them.
    concepts: dict[str, Concept] = field(default_factory=dict)  # Of the other classes, with exemplars from edits.
    first_image_error: InputError | None = None

    def read_inputs(self, folder: Path, named: dict[str, Path], fresh: Review, scratch: Path) -> None:
        """List the images, and read the examples or tags and the edits."""
        state = self.out.state
        everything = with_keys(list_sources(folder, self.out.work, state.every, self.on_error), self._on_image_error)
        matcher = ImageMatcher(everything, self.out.thumbnails, self.model.manifest.drafts)
        self.given = given = read_supervision(self.out, named, matcher, scratch, self.on_error)
        self.images = [image for image in everything if image.key in given.tags or not given.tags]
        self.summary.source, self.summary.untagged = given.path, len(everything) - len(self.images)
        if given.from_copy:
            self.summary.notes.append("The job used its own copy of the examples or tags, which are gone or unusable")
        gathered = gather(self.out, matcher, fresh, self.on_error)
        self.edits, self.misfits = gathered.edits, gathered.misfits
        self.edits.add_given(given.drawn)
        if gathered.overruled:
            self.summary.notes.append(
                f"{gathered.overruled} of the review's corrections are older than other decisions on the same boxes or "
                "images, and were left out"
            )
        classes = [*given.examples.concepts, *chain(*given.tags.values())] or self.model.classes
        self.naming = self.edits.naming(sorted(set(classes)), state.threshold)
        if not given.tags:
            self._choose_concepts(matcher)

    def _choose_concepts(self, matcher: ImageMatcher) -> None:
        """Settle what to search for: a trained model's classes, and a concept for each other class."""
        examples, learnt = self.given.examples.concepts, learnt_model(self.out)
        self.model = learnt or self.model
        self.own_classes = self.model.classes if learnt or not examples else []
        boxes = [box for key in self.edits.boxes if key in matcher.by_key for box in self.edits.on(key) if box.at]
        wanted = [
            box
            for box in self.given.renamed + boxes
            if self.naming.name_of(box.label) not in (None, OBJECT) or box.label in examples
        ]
        others = {label: concept for label, concept in examples.items() if label not in self.own_classes}
        wanted = [box for box in wanted if box.label not in self.own_classes]
        self.concepts = with_exemplars(others, wanted, matcher.by_key, self.on_error)
        check_class_count(len(self.concepts) + len(self.own_classes))

    @contextmanager
    def started(self, device: str, scheduler: str | None) -> Iterator[tuple[Workers, PredictionCache]]:
        """Give the workers that run the model, and the cache of what they return."""
        state, fingerprint = self.out.state, self.model.manifest.fingerprint
        task = PredictionTask(
            self.model.source, device, fingerprint, tuple(self.concepts.values()), bool(self.own_classes)
        )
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
        state, tags = self.out.state, self.given.tags

        def strategy(sampled: Sampled, centre: np.ndarray) -> Strategy:
            if tags:
                return ByTags(tags, sampled, centre, state.rounds, self.model.manifest.method)
            return ByModel(None if self.concepts or self.own_classes else TOP)

        keys, sample = (
            dict.fromkeys(image.key for image in images),
            statistics_sample(state.sample, images, tags, cache),
        )
        return Labeller(cache.read, keys, sample, strategy, self.edits, self.naming)

    def trace(self, images: list[ImageFile], labeller: Labeller, workers: Workers, cache: PredictionCache) -> None:
        """Outline the boxes that will be exported, the user's own included, unless an earlier run did."""
        requests = []
        for image in {image.key: image for image in images}.values():
            exported = (label.xyxy for label in labeller.labels(image.key, labeller.suggestions(image.key)))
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
        self, images: list[ImageFile], labeller: Labeller, cache: PredictionCache, whole: bool, trial: bool
    ) -> None:
        """Label the `images`, which are the `whole` folder or a sample, and publish them, perhaps as a `trial`."""
        state, appearances = self.out.state, {image.key: cache.appearance(image.key) for image in images}
        self.edits.note_appearances(appearances)

        def exported(key: str) -> Predictions:
            return described(labeller.labels(key, found := labeller.suggestions(key)), found)

        oddness = Oddness(map(exported, labeller.sample[:ODDNESS_SAMPLE]))

        def label(image: ImageFile) -> Labelled:
            found, outlines = labeller.suggestions(image.key), cache.traced(image.key).outlines if state.masks else {}
            labels = [replace(one, outline=outlines.get(one.xyxy)) for one in labeller.labels(image.key, found)]
            return Labelled(found.size, labels, found.as_labels(), oddness(found) | oddness(described(labels, found)))

        own = read_classes(self.model.folder)[0] if self.own_classes else []
        concepts = dict(zip(self.own_classes, own, strict=True)) | self.concepts
        common = images, label, appearances, self.edits, self.naming, concepts, whole
        publish(self.out, Publication(*common, self.given.examples, trial=trial), self.summary)
        if not trial:
            state.sample = labeller.sample if whole else state.sample
            shutil.rmtree(self.out.work / SUGGESTIONS, ignore_errors=True)  # `popout label` goes on from the new page.

    def save(self) -> None:
        """Store the edits and the state."""
        write_edits(self.out.path, [*self.misfits, *self.edits])
        self.out.save()


def _estimate(cache: PredictionCache, done: list[ImageFile], images: list[ImageFile], publisher: Publisher) -> Estimate:
    """Estimate the job on all `images` from the sample that is `done` and published."""
    left = len({image.key for image in images if image.key not in cache})
    seconds = fmean(cache.read(image.key).seconds + cache.traced(image.key).seconds for image in done)
    sizes = {path: (publisher.home / path).lstat().st_size for path in publisher.written if path != PAGE}
    concepts = sum(size for path, size in sizes.items() if path.startswith(CONCEPTS))  # The work folder has a copy.
    growing = sum(sizes.values()) - concepts + sum(cache.size(image.key) for image in done)
    return Estimate(len(images), left * seconds, 2 * concepts + round(growing * len(images) / len(done)))
