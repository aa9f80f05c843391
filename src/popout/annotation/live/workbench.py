"""The threads that work beside the editor. PyTorch is imported in them, so the page opens before the model is ready."""

import shlex
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

from popout.annotation.live.session import Session
from popout.annotation.live.training import Training, TrainingJob, training_entries
from popout.errors import InputError, ModelError, PopoutError

if TYPE_CHECKING:
    from popout.annotation.live.assistant import Assistant
    from popout.annotation.live.pointing import Pointer

SAVED_MODEL = "model"  # In the `--out` folder.
IDLE_SECONDS = 1  # How often an idle model looks whether its training has ended.
PAUSE_AFTER_ERROR = 5  # Seconds.


class Workbench:
    """The model, the segmenter for clicks, and the one long task that the user has asked for."""

    def __init__(self, session: Session, device: str) -> None:
        self.session, self.device = session, device
        self._assistant: Future[Assistant] = Future()
        self._pointer: Future[Pointer] = Future()
        self._stop, self._opened = threading.Event(), threading.Event()
        self._task: dict[str, Any] = {"number": 0, "running": False, "failed": False, "text": ""}
        self._saving: Training | None = None
        self._threads: list[threading.Thread] = []

    def start(self) -> None:
        """Begin to identify the images, and to load the model."""
        for work in (lambda: self.session.identify_all(self._stop), self._assist, self._prepare_clicks):
            self._spawn(work)

    def _spawn(self, work: Callable[[], None]) -> None:
        self._threads.append(thread := threading.Thread(target=work, daemon=True))
        thread.start()

    def close(self) -> None:
        """Stop all work. A thread that is inside PyTorch as the interpreter ends would abort it, so this waits."""
        for event in (self._stop, self._opened, self.session.changed):
            event.set()
        if self._saving:
            self._saving.stop()
        for thread in self._threads:
            thread.join()
        if assistant := self.assistant:
            assistant.close()

    @property
    def assistant(self) -> Assistant | None:
        """The model's side of the editor, once it has loaded."""
        return self._assistant.result() if self._assistant.done() and not self._assistant.exception() else None

    def _check_running(self) -> None:
        if self._stop.is_set():
            raise PopoutError("popout label is closing")

    def _assist(self) -> None:
        try:
            from popout.annotation.live.assistant import Assistant

            assistant = Assistant(self.session, self.device)
        except Exception as error:
            self.session.report(failure := ModelError(f"there are no suggestions, but you can draw: {error}"))
            self._assistant.set_exception(failure)
            return
        assistant.give_way = self._give_way
        self._assistant.set_result(assistant)
        while not self._stop.is_set():
            self.session.changed.clear()
            try:
                if not assistant.step():
                    self.session.changed.wait(IDLE_SECONDS)
            except Exception as error:  # As when the disk or the memory is full. The user's edits don't depend on it.
                if not self._stop.is_set():
                    self.session.report(ModelError(f"the suggestions are held up: {error!r}"))
                    self._stop.wait(PAUSE_AFTER_ERROR)

    def _give_way(self) -> None:
        self._check_running()
        if self._pointer.done() and not self._pointer.exception():
            with self._pointer.result().lock:
                pass

    def _prepare_clicks(self) -> None:
        """Load the segmenter after the model, and then encode each image that the user stays on."""
        self._assistant.exception()
        try:
            from popout.annotation.live.pointing import Pointer

            self._check_running()
            pointer = Pointer(self.session.library, self.device)
        except Exception as error:
            self._pointer.set_exception(ModelError(f"clicks can't be outlined, so draw the box: {error}"))
            return
        self._pointer.set_result(pointer)
        while self._opened.wait() and not self._stop.is_set():
            self._opened.clear()
            if (index := self.session.open_index) is not None:
                with self.session.reading(index):
                    pointer.prepare(self.session.identify(index))

    def open(self, index: int) -> None:
        """Note that the user is looking at an image."""
        self.session.open(index)
        self._opened.set()

    def outline(self, index: int, x: float, y: float, shown: float, usual: float | None) -> list[dict[str, Any]]:
        """As `Pointer.outline`, once the segmenter has loaded."""
        return self._pointer.result().outline(self.session.identify(index), x, y, shown, usual)

    def status(self) -> dict[str, Any]:
        """Return what the page shows of the work."""
        assistant, state = self.assistant, self.session.out.state
        return {
            "activity": assistant.activity if assistant else "" if self._assistant.done() else "Loading the model",
            "searching": assistant.open_needs_search() if assistant else not self._assistant.done(),
            "training": bool(assistant and assistant.is_training),
            "learnt": state.learnt.get("finished", 0),
            "next": assistant and assistant.next_index,
            "unreadable": sorted(self.session.unreadable),
            "problems": self.session.problems[:100],
            "task": self._task,
        }

    def export(self, format: str, masks: bool, finished_only: bool) -> None:
        """Begin to write the data set."""

        def work(say: Callable[[str], None]) -> str:
            self._assistant.exception()
            from popout.annotation.live.export import ExportOptions, export

            summary = export(self.session, self.assistant, ExportOptions(format, masks, finished_only), say)
            done = f"Exported {summary.boxes.total()} boxes on {summary.images} images to {summary.out}"
            return ". ".join([done, *summary.notes]) + "."

        self._begin("Exporting", work)

    def save_model(self) -> None:
        """Begin to train a model at full effort on the labels so far."""
        session, out = self.session, self.session.out.path / SAVED_MODEL
        if not any(entry.instances for entry in training_entries(session, by_name=True)):
            raise InputError("there is nothing to learn from yet; draw some boxes, and finish an image")

        def work(_: Callable[[str], None]) -> str:
            entries = training_entries(session, by_name=True)
            self._saving = Training(TrainingJob(entries, out, session.model.folder, self.device, 1))
            self._saving.wait()
            command = shlex.join(["popout", "detect", "IMAGES", "--model", str(out)])
            return f"Saved a model that was trained on {len(entries)} images. To use it: {command}"

        self._begin("Training the model, which takes a few minutes. You can go on labelling.", work)

    def _begin(self, title: str, work: Callable[[Callable[[str], None]], str]) -> None:
        """Run a task in the background. It is given a function for its progress, and returns its last words."""
        with self.session.lock:
            if self._task["running"]:
                raise InputError("an export or a training is still running; wait for its end")
            number = self._task["number"] + 1
            self._task = {"number": number, "running": True, "failed": False, "text": title}
        said = time.monotonic()

        def say(text: str) -> None:
            nonlocal said
            self._check_running()
            if time.monotonic() - said > 0.25:
                self._task, said = self._task | {"text": text}, time.monotonic()

        def run() -> None:
            if assistant := self.assistant:
                assistant.paused = True
            try:
                text, failed = work(say), False
            except Exception as error:
                text, failed = str(error) if isinstance(error, PopoutError | OSError) else repr(error), True
            if assistant:
                assistant.paused = False
            self._task = {"number": number, "running": False, "failed": failed, "text": text}

        self._spawn(run)
