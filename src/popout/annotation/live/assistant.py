"""The model beside the editor. It does one piece of work at a time, always the one that the user will need first."""

import hashlib
import shutil
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from popout.annotation.image_files import ImageFile
from popout.annotation.inputs import LEARNT_MODEL, learnt_model
from popout.annotation.live.exemplars import Concepts, Plan, make_plan
from popout.annotation.live.first_look import FirstLook
from popout.annotation.live.lessons import Lessons
from popout.annotation.live.ordering import most_instructive
from popout.annotation.live.session import Session
from popout.annotation.live.suggestions import Search, Suggestions
from popout.annotation.live.training import Training, TrainingJob, effort_for, is_due, training_entries
from popout.annotation.predict import predict_scenes
from popout.annotation.predictions import Predictions
from popout.annotation.review import MIN_SCORE
from popout.errors import InputError, PopoutError
from popout.io.progress import watching
from popout.model import load
from popout.structures.scene import Scene

KEPT_SCENES = 4  # Encoded images in memory, so that searching the open one again is quick.

Work = tuple[str, Callable[[], object]]  # What the page calls it, and what does it.


class _Overtaken(Exception):
    """The open image needs the model more than the one that is being searched."""


class Assistant:
    """Keeps the suggestions up to date, chooses the next image, and has the model trained."""

    def __init__(
        self, session: Session, device: str, train: Callable[[TrainingJob], Training | None] = Training
    ) -> None:
        """`train` starts a job, or does it and returns None."""
        self.session, self.device, self._train = session, device, train
        self.lock = threading.RLock()  # Held while the model runs.
        self.next_index: int | None = None
        self.activity, self.paused = "", False  # While paused, it works on the open and the next image alone.
        self.give_way: Callable[[], None] = lambda: (
            None
        )  # It is called between tiles, and waits while a click is served.
        self.concepts = Concepts(session)
        self._plans: tuple[object, Plan] | None = None
        self._visited: set[int] = set()
        self._offered: int | None = None  # The open image, if it was made ready as the next one.
        self._described: dict[str, int] = {}  # When each image had last been edited as its boxes were described.
        self._warm: int | None = None
        self._training: tuple[Training, dict[str, int]] | None = None
        self.can_train = session.model.manifest.method != "paper"
        names = [image.name.encode(errors="replace") for image in session.library.images]
        self._shuffled = sorted(range(len(names)), key=lambda index: hashlib.sha256(names[index]).digest())
        self._load()

    def _load(self) -> None:
        session, learnt = self.session, None
        with suppress(PopoutError):  # A damaged model is trained again.
            learnt = (chosen := learnt_model(session.out)) and load(chosen.folder, self.device)
        if not learnt:
            session.out.state.learnt = {}
            shutil.rmtree(session.out.work / LEARNT_MODEL, ignore_errors=True)
        self.model = learnt or load(session.model.folder, self.device)
        self._own_classes = self.model.classes if learnt or not session.examples else []
        self.scene: Callable[[ImageFile], Scene] = lru_cache(KEPT_SCENES)(
            lambda image: self.model.encode(session.library.read(image))
        )
        self._lessons, self._warm = Lessons(session, self.model.manifest.fingerprint), None
        is_slow = session.model.source == "accurate" and not learnt
        self._first_look = FirstLook(session.library, self.device) if is_slow else None

    @property
    def plan(self) -> Plan:
        """What the images should be searched for now."""
        session = self.session
        version = session.edit_count, self.model
        if not self._plans or self._plans[0] != version:
            self._plans = version, make_plan(session, self.model.manifest.fingerprint, self._own_classes)
        return self._plans[1]

    @property
    def is_training(self) -> bool:
        """Whether a better model is on its way."""
        return self._training is not None

    def step(self, idle: bool = True) -> bool:
        """Do the most urgent piece of work, and return whether there was any.

        Without `idle`, that is only what the open image and the next one need, and training.
        """
        with self.lock:
            work = self._for_open_image() or self._for_training() or self._for_next_image()
            work = work or (self._when_idle() if idle and not self.paused and not self._training else None)
            self.activity = work[0] if work else ""
            if work:
                with suppress(_Overtaken):
                    work[1]()
            return work is not None

    def close(self) -> None:
        """Stop any training."""
        if training := self._training:
            training[0].stop()

    def _found(self, index: int) -> Suggestions | None:
        return self.session.suggestions.get(self.session.library.images[index].key)

    def _is_open_for_work(self, index: int) -> bool:
        session = self.session
        return index not in session.unreadable and not session.edits.is_finished(session.library.images[index].key)

    def _is_current(self, index: int) -> bool:
        return bool((found := self._found(index)) and found.search.signature == self.plan.search.signature)

    def open_needs_search(self) -> bool:
        """Return whether the open image is to be searched.

        Its boxes must not change under the user's hands, unless they have just shown the model something new.
        """
        index, search = self.session.open_index, self.plan.search
        if index is None or not search.classes or not self._is_open_for_work(index):
            return False
        if not (found := self._found(index)) or found.search.lacks(search):
            return True
        settled = self.session.open_is_edited or index == self._offered or not found.search.signature
        return not settled and not self._is_current(index)

    def _for_open_image(self) -> Work | None:
        session = self.session
        if (index := session.open_index) is None:
            return None
        if index == self.next_index:
            self._offered, self.next_index = index if self._found(index) else None, None
        self._visited.add(index)
        if self.open_needs_search():
            known = found.search.classes if (found := self._found(index)) else {}
            if self._first_look and self.plan.search.classes.keys() - known.keys():
                return "Searching this image", partial(self._glance, index, self._first_look)
            return "Searching this image", partial(self.search, index)
        if not session.open_is_edited and self._is_open_for_work(index) and self._needs_rescoring(index):
            return "", partial(self._rescore, index)
        if index != self._offered and not session.open_is_edited and self._is_current(index):
            self._offered = index  # From here on it is left alone too.
        if index != self._warm and not self.plan.search.classes:
            return "", partial(self._warm_up, index)
        return None

    def _glance(self, index: int, first_look: FirstLook) -> None:
        """Give an image rough suggestions, which lack every class's exemplars and so are replaced at once."""
        session, plan = self.session, self.plan
        with session.reading(index):
            image, rough = session.identify(index), Search(classes=dict.fromkeys(plan.search.classes, "rough"))
            old = self._found(index) or Suggestions(session.library.size(image), [], rough)
            self._suggest(image.key, replace(old, search=rough), first_look(image, self.concepts(plan)))

    def _warm_up(self, index: int) -> None:
        """Encode the image on which the first box will be drawn, for the search and for the segmenter."""
        self._warm = index
        with self.session.reading(index):
            scene = self.scene(image := self.session.identify(index))
            if self._first_look:
                self._first_look.scene(image)
            if self.model.config.segmenter.enabled:
                self.model.segment(scene, np.array([[0.25, 0.25, 0.75, 0.75]]) * (scene.raster.size * 2))

    def _for_next_image(self) -> Work | None:
        session = self.session
        index = self.next_index
        if index is None or index == session.open_index or not self._is_open_for_work(index):
            candidates = [i for i in self._shuffled if i != session.open_index and self._is_open_for_work(i)]
            self.next_index = index = most_instructive(session, candidates, self._visited)
        if index is None or not self.plan.search.classes:
            return None
        if not self._is_current(index):
            return "Searching the next image", partial(self.search, index)
        return ("", partial(self._rescore, index)) if self._needs_rescoring(index) else None

    def _when_idle(self) -> Work | None:
        session = self.session
        with session.lock:
            edited = {key: session.edits.changed_at(key) for key in session.edits.boxes if session.indices.get(key)}
        for key, at in reversed(edited.items()):
            if self._described.get(key) != at and session.open_index not in session.indices[key]:
                return "", partial(self._describe, session.indices[key][0], at)
        index = self.unsearched()
        return None if index is None else ("Searching the other images", partial(self.search, index))

    def unsearched(self) -> int | None:
        """Return an image that has no suggestions yet, or else one whose suggestions are outdated."""
        if not self.plan.search.classes:
            return None
        signature, outdated = self.plan.search.signature, None
        for index in self._shuffled:
            if index != self.session.open_index and self._is_open_for_work(index):
                if not (found := self._found(index)):
                    return index
                outdated = index if outdated is None and found.search.signature != signature else outdated
        return outdated

    def search(self, index: int, patient: bool = False) -> None:
        """Search an image, and replace its suggestions. Unless `patient`, it gives up for the open image's sake."""
        session, plan = self.session, self.plan

        def between_tiles(_: int) -> None:
            self.give_way()
            if not patient and index != session.open_index and self.open_needs_search():
                raise _Overtaken

        with self.lock, session.reading(index), watching(between_tiles):
            scene, concepts = self.scene(image := session.identify(index)), list(self.concepts(plan).values())
            if concepts or plan.own_classes:
                (found,) = predict_scenes(self.model, [scene], concepts, plan.own_classes)
                if isinstance(found, InputError):
                    raise found
            else:
                found = Suggestions(scene.raster.size, [], Search()).predictions()
            look = self.model.describe(scene, np.array([(0, 0, *scene.raster.size)], np.float32))[0]
            session.store.write_described(image.key, "candidates", found)
            self._suggest(image.key, Suggestions(found.size, [], plan.search, look=look), found)

    def _suggest(self, key: str, old: Suggestions, found: Predictions | None) -> None:
        naming, (version, rescorer) = self.session.naming, self._lessons()
        boxes = old.boxes
        if found is not None:
            found = rescorer(found.identified().renamed(naming.name_of)).renamed(naming.label_of).rounded()
            edited = self.session.edits.boxes.get(key, {})
            boxes = [box for box in found.as_labels() if box.score >= MIN_SCORE or box.id in edited]
        self.session.suggest(key, replace(old, boxes=boxes, rescoring=version))

    def _needs_rescoring(self, index: int) -> bool:
        found = self._found(index)
        ours = found and found.search.model == self.model.manifest.fingerprint
        return bool(found and ours and found.rescoring != self._lessons()[0])

    def _rescore(self, index: int) -> None:
        key = self.session.library.images[index].key
        self._suggest(key, self.session.suggestions[key], self.session.store.read_described(key, "candidates"))

    def _describe(self, index: int, edited_at: int) -> None:
        """Describe an image's confirmed boxes, so that the grid of crops can tell the odd ones."""
        session, image = self.session, self.session.library.images[index]
        self._described[image.key] = edited_at
        with session.lock:
            xyxy = np.array([box.xyxy for box in session.edits.on(image.key) if box.yes], np.float32).reshape(-1, 4)
        known = session.store.read_described(image.key, "confirmed")
        if len(xyxy) and not (known and np.array_equal(known.xyxy, xyxy)):
            with session.reading(index):
                descriptions, blank = self.model.describe(scene := self.scene(image), xyxy), [""] * len(xyxy)
                found = Predictions(scene.raster.size, 0, np.array(blank), xyxy, np.ones(len(xyxy)), descriptions)
                session.store.write_described(image.key, "confirmed", found)

    def _for_training(self) -> Work | None:
        if self._training:
            return None if self._training[0].running else ("Loading the trained model", self._end_training)
        return ("", self._start_training) if self.can_train and is_due(self.session) else None

    def _start_training(self) -> None:
        session = self.session
        with session.lock:
            entries, finished = training_entries(session, by_name=False), session.edits.finishes
            at = max(time.time_ns() // 10**6, *(one.at for one in finished.values()))
            learnt = {"at": at, "finished": sum(one.done for one in finished.values())}
        if not any(entry.instances for entry in entries):
            session.out.state.learnt = session.out.state.learnt | learnt
            return
        effort = effort_for(learnt["finished"])
        job = TrainingJob(entries, session.out.work / LEARNT_MODEL, session.model.folder, self.device, effort)
        if training := self._train(job):
            self._training = training, learnt
        else:
            self._adopt(learnt)

    def _end_training(self) -> None:
        assert self._training
        (training, learnt), self._training = self._training, None
        try:
            training.wait()
        except PopoutError as error:
            self.can_train = False  # The exemplars and the rescoring go on learning.
            self.session.report(error)
        else:
            self._adopt(learnt)

    def _adopt(self, learnt: dict[str, int]) -> None:
        with self.session.saving_state:
            self.session.out.state.learnt = learnt
            self.session.out.save()
        self._load()
