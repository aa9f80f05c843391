"""Training on the editor's labels, in a process of its own that yields to the editor and ends with it."""

import multiprocessing
import os
import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

from popout.annotation.live.session import Session
from popout.errors import PopoutError
from popout.io.labels.entry import Entry, Instance

FIRST_TRAINING = 5  # The number of finished images at which the model is first trained.
LONGEST_WAIT = 100  # It is trained again each time their number doubles, or else after this many more.
MIN_EFFORT, FULL_EFFORT_IMAGES = 0.15, 80  # The effort grows with the finished images, up to that of `popout train`.
NICENESS = 10


@dataclass(frozen=True)
class TrainingJob:
    """The arguments of `train_on`, in a form that can go to another process."""

    entries: Sequence[Entry]
    out: Path
    start: Path  # The folder of the model to start from.
    device: str
    effort: float

    def run(self) -> None:
        """Train, in this process."""
        from popout.model import load
        from popout.training.closed_set.job import train_on

        train_on(self.entries, self.out, load(self.start, self.device), self.effort)


def training_entries(session: Session, by_name: bool) -> list[Entry]:
    """Return the images that have confirmed boxes or are finished. Classes go `by_name`, or else by their labels."""
    entries = []
    with session.lock:
        edits, naming = session.edits, session.naming
        for key in sorted(edits.boxes.keys() | edits.finishes.keys()):
            if not (indices := set(session.indices.get(key, ())) - session.unreadable):
                continue
            instances, unnamed = [], False
            for box in (box for box in edits.on(key) if box.yes):
                if name := naming.name_of(box.label):
                    instances.append(Instance(name if by_name else naming.label_of(name), box.xyxy))
                else:  # It is on an object, and so the rest of the image is not all background.
                    unnamed |= naming.renamed.get(box.label, box.label) is not None
            complete = edits.is_finished(key) and not unnamed
            if instances or complete:
                entries.append(Entry(session.library.images[min(indices)].path, instances, complete=complete))
    return entries


def is_due(session: Session) -> bool:
    """Return whether enough images have been finished or changed since the model was last trained."""
    learnt = session.out.state.learnt
    with session.lock:
        edits = session.edits
        finished = [key for key in edits.finishes if edits.is_finished(key)]
        changed = sum(edits.changed_at(key) > learnt.get("at", 0) for key in finished)
    changed = max(changed, len(finished) - learnt.get("finished", 0))  # Loaded labels count as old.
    return changed >= min(max(FIRST_TRAINING, learnt.get("finished", 0)), LONGEST_WAIT)


def effort_for(finished: int) -> float:
    """Return how long to train in the background on this many images, as a share of a full training."""
    return min(max(MIN_EFFORT, finished / FULL_EFFORT_IMAGES), 1)


class Training:
    """A job that is running in another process."""

    def __init__(self, job: TrainingJob) -> None:
        context = multiprocessing.get_context("spawn")
        self._errors, sender = context.Pipe(duplex=False)
        self._process = context.Process(target=_run, args=(job, sender), daemon=True)
        self._process.start()

    @property
    def running(self) -> bool:
        """Whether it has not ended yet."""
        return self._process.is_alive()

    def wait(self) -> None:
        """Wait for the end, and raise PopoutError if the training failed."""
        self._process.join()
        if self._process.exitcode:
            reason = self._errors.recv() if self._errors.poll() and self._process.exitcode == 1 else "it was stopped"
            raise PopoutError(f"the model could not be trained: {reason}")

    def stop(self) -> None:
        """End the process. An earlier model in its folder stays whole."""
        self._process.terminate()
        self._process.join()


def _run(job: TrainingJob, errors: Connection) -> None:
    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(2)

    threading.Thread(target=end_with_parent, daemon=True).start()
    if sys.platform != "win32":
        os.nice(NICENESS)
    sys.stdout = sys.stderr = Path(os.devnull).open("w")  # noqa: SIM115 (the page reports on it, not the terminal)
    try:
        job.run()
    except Exception as error:
        errors.send(str(error)[:2000] or repr(error))
        sys.exit(1)
