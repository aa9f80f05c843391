"""Numbering the classes of an export so that a trained model's numbers stay valid from run to run."""

from collections.abc import Collection, Mapping

FIRST_NUMBERS = {"coco": 1, "yolo": 0}

ClassNumbers = dict[str, dict[str, int]]  # For "coco" and "yolo", each class's number by its name.


def from_user(numbers: Mapping[str, int], format: str | None) -> ClassNumbers:
    """Return the numbers for both formats, given the user's own `numbers` in one `format`.

    YOLO's indices become COCO ids by adding 1. COCO's ids may have gaps, so they become YOLO indices by their order.
    """
    names = {number: name for name, number in sorted(numbers.items(), key=lambda item: item[1])}
    own = {name: number for number, name in names.items()}
    if format == "coco":
        return {"coco": own, "yolo": {name: index for index, name in enumerate(own)}}
    return {"coco": {name: index + 1 for name, index in own.items()}, "yolo": own}


def with_classes(numbers: ClassNumbers, names: Collection[str]) -> ClassNumbers:
    """Return `numbers` with those of the `names` that it lacks added at the end, in the order given."""
    extended = {}
    for format, first in FIRST_NUMBERS.items():
        known = numbers.get(format, {})
        new = dict.fromkeys(name for name in names if name not in known)
        start = max(known.values(), default=first - 1) + 1
        extended[format] = known | {name: number for number, name in enumerate(new, start)}
    return extended
