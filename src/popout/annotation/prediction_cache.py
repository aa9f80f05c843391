"""A task's findings on disk: one file an image, written whole, so that a job can stop anywhere and go on."""

from collections import Counter
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from popout.annotation.image_files import ImageFile, random_sample
from popout.annotation.out_folder import OutFolder
from popout.annotation.predict import Outcome, PredictionTask
from popout.annotation.predictions import Predictions
from popout.annotation.summary import Estimate
from popout.errors import InputError, OnError
from popout.io.folders import ANNOTATE_WORK, THUMBNAILS
from popout.io.progress import track
from popout.structures.saving import write_atomically

SAMPLE = 2000  # images that the folder's statistics come from
TAG_SAMPLE = 50  # and as many for each tag, however rare


@dataclass(frozen=True)
class PredictionCache:
    place: OutFolder
    task: PredictionTask

    def _file(self, key: str) -> Path:
        """Findings with masks are kept apart, and serve both kinds of job."""
        masked, plain = (
            self.place.path / ANNOTATE_WORK / f"{self.task.key}{kind}" / key[:2] / key for kind in ("-masks", "")
        )
        return masked if self.task.masks or masked.exists() else plain

    def _thumbnail(self, key: str) -> Path:
        return self.place.path / THUMBNAILS / f"{key}.jpg"

    def has(self, key: str) -> bool:
        return self._file(key).exists() and self._thumbnail(key).exists()

    def read(self, key: str) -> Predictions:
        return Predictions.from_bytes(self._file(key).read_bytes())

    def do(
        self,
        pictures: list[ImageFile],
        run: Callable[[list[ImageFile]], Generator[Outcome, None, None]],
        on_fault: OnError,
    ) -> int:
        """Store the findings that are missing, each as it comes, and return their number."""
        missing, failed = {picture.key: picture for picture in pictures if not self.has(picture.key)}, set()
        if not missing:
            return 0
        with closing(run(list(missing.values()))) as seen:
            for picture, outcome in track(seen, "Images", len(missing)):
                if isinstance(outcome, InputError):
                    failed.add(picture.key)
                    on_fault(outcome)
                else:
                    write_atomically(self._thumbnail(picture.key), outcome[1])
                    write_atomically(self._file(picture.key), outcome[0])
        for copy in (picture for picture in pictures if picture.key in failed and picture != missing[picture.key]):
            on_fault(InputError(f"{copy.path} has the same bytes as {missing[copy.key].path}, and is left out too"))
        return len(missing) - len(failed)

    def sample(self, done: list[ImageFile], tags: dict[str, list[str]], save: bool) -> list[str]:
        """The keys that the first whole run drew, so that new images change no label of the old ones."""
        kept = {key for key in self.place.memory.get("sample", []) if self.has(key) and (key in tags or not tags)}
        keys = set(kept) or {picture.key for picture in random_sample(done, SAMPLE)}
        known, counts = {tag for key in kept for tag in tags.get(key, [])}, Counter[str]()
        for key in sorted({picture.key for picture in done} & tags.keys()):
            if any(tag not in known and counts[tag] < TAG_SAMPLE for tag in tags[key]):
                keys.add(key)
                counts.update(tags[key])
        if save:
            self.place.remember(sample=sorted(keys))
        return sorted(keys)

    def estimate(self, done: list[ImageFile], pictures: list[ImageFile], written: int) -> Estimate:
        """From those of the `pictures` that are `done`, whose labels took `written` bytes."""
        left = len({picture.key for picture in pictures if not self.has(picture.key)})
        kept = sum(file.stat().st_size for p in done for file in (self._file(p.key), self._thumbnail(p.key)))
        seconds = fmean(self.read(picture.key).seconds for picture in done)
        return Estimate(len(pictures), left * seconds, round((kept + written) * len(pictures) / len(done)))
