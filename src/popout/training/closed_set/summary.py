"""What `popout.train` returns."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from popout.evaluation.scores import Scores
from popout.evaluation.summary import counted, scores_table
from popout.io.terminal import printable
from popout.training.loop import Curves


@dataclass(frozen=True, repr=False)
class TrainingSummary:
    """A finished training run. It prints as a table, with the commands that use the model."""

    out: Path
    classes: list[str]
    images: int  # That the model learnt from,
    objects: int  # and their boxes.
    head_share: float  # The trained head's weight in the model's scores. The search from exemplars has the rest.
    held_out: Scores | None  # The means over the classes, unless the images were too few to hold any out.
    class_scores: dict[str, Scores]
    retrained: bool  # Whether the head went on to learn from the held-out images, after they were scored.
    warnings: list[str]
    curves: Curves

    def __repr__(self) -> str:
        kinds = f"{len(self.classes)} class{'es' * (len(self.classes) != 1)}"
        lines = [f"Trained on {counted(self.images, 'image')} with {counted(self.objects, 'object')} of {kinds}."]
        lines.append(
            {1: "The model uses its trained head alone.", 0: "The model searches from its classes' exemplars."}.get(
                self.head_share,  # type: ignore[call-overload]
                f"The model blends its trained head ({self.head_share:.0%}) with a search from its classes' exemplars.",
            )
        )
        if self.held_out:
            when = ", before the model learnt from them too" * self.retrained
            lines += ["", f"On {counted(self.held_out.images, 'held-out image')}{when}, in percent with 95% intervals:"]
            lines += scores_table(self.class_scores, self.held_out)
        model = shlex.quote(str(self.out))
        lines += ["", *self.warnings, "Use the model, and score it on labelled images that it has not seen:"]
        lines += [f"    popout detect IMAGES --model {model}", f"    popout evaluate DATA --model {model}"]
        return "\n".join(map(printable, lines))
