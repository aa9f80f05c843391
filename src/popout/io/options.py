"""The verbs' options: their limits, and their spelling on a command line or in a form."""

from numbers import Integral, Real

from popout.errors import InputError
from popout.io.limits import MAX_CLASSES, MAX_TOP

MAX_ROUNDS = 20
FORMATS = ("coco", "voc", "yolo")
MASK_FORMATS = ("coco", "yolo")
SAMPLINGS = ("nms", "coherent")


def check_options(threshold: object = 0.5, top: object = 10, sampling: object = None) -> None:
    """Raise `InputError` unless these options of `find` and `discover` are valid."""
    if not isinstance(threshold, Real) or not 0 <= float(threshold) <= 1:
        raise InputError(f"threshold must be a number from 0 to 1, not {threshold!r}")
    if not isinstance(top, Integral) or not 1 <= int(top) <= MAX_TOP:
        raise InputError(f"top must be a whole number from 1 to {MAX_TOP}, not {top!r}")
    if sampling not in (None, *SAMPLINGS):
        raise InputError(f"sampling must be {' or '.join(SAMPLINGS)}, not {sampling!r}")


def check_annotate_options(
    examples: object, tags: object, format: object, threshold: object, masks: object, rounds: object, sample: object
) -> None:
    """Raise InputError unless the options of `annotate` are valid. None stands for an option that was not given."""
    check_options(0.5 if threshold is None else threshold)
    if examples and tags:
        raise InputError("give --examples or --tags, not both")
    if format not in (None, *FORMATS):
        raise InputError(f"format must be {', '.join(FORMATS)}, not {format!r}")
    if masks and format not in (None, *MASK_FORMATS):
        raise InputError("only --format coco and --format yolo have a place for masks")
    if rounds is not None and (not isinstance(rounds, Integral) or not 0 <= int(rounds) <= MAX_ROUNDS):
        raise InputError(f"rounds must be a whole number from 0 to {MAX_ROUNDS}, not {rounds!r}")
    if sample is not None and (not isinstance(sample, Integral) or int(sample) < 1):
        raise InputError(f"sample must be a whole number of images, 1 or more, not {sample!r}")


def check_class_count(count: int) -> None:
    """Raise `InputError` if more classes are given than can compete in one search."""
    if count > MAX_CLASSES:
        raise InputError(f"there are {count} classes, and popout takes up to {MAX_CLASSES} at once; split them up")


def parse_box(text: str, name: str) -> tuple[float, float, float, float]:
    """Parse `40,60,300,280`, also with spaces or in brackets, as (x0, y0, x1, y1). Errors call the text `name`."""
    try:
        x0, y0, x1, y1 = map(float, text.strip("[]() ").split(","))
    except ValueError:
        raise InputError(f"{name} must give a box as four numbers, x0,y0,x1,y1, not {text[:100]!r}") from None
    return x0, y0, x1, y1
