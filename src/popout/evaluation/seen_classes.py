"""Which classes a model's weights were trained on, so that none of them is reported as unseen."""

import json
import re
from collections.abc import Iterable

from popout.io.manifest import BUNDLED


def bundled_classes() -> list[str]:
    """Return the names of the classes that the bundled model was trained on, and other data sets' names for them."""
    provenance = json.loads((BUNDLED / "provenance.json").read_bytes())
    return provenance["data"]["class_names"] + provenance["parameters"]["evaluate"]["synonyms"]


def unseen(classes: Iterable[str], trained: Iterable[str]) -> set[str]:
    """Return the `classes` that are not among the `trained` ones, whatever their letter case, spacing or plural s."""
    known = set(map(_plain, trained))
    return {name for name in classes if _plain(name) not in known}


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name.casefold()).removesuffix("s")
