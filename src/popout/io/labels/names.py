"""What the names of folders and files say: which split they hold, and which words tell nothing."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

SPLITS = ("train", "val", "test")  # An image that is given several of these belongs to the last.
SPLIT_WORDS = {
    **dict.fromkeys(["train", "training", "trainval", "trainvalid"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "validate", "validating", "minival"], "val"),
    **dict.fromkeys(["eval", "evaluation", "dev"], "val"),
    **dict.fromkeys(["test", "tests", "testing", "testdev", "holdout", "heldout"], "test"),
}
# These words say what kind of file a folder holds, not which images. Without them `labels/day1` is `images/day1`.
GENERIC_WORDS = {
    *("image", "images", "img", "imgs", "jpegimages", "photos", "pictures", "pics", "desktop", "downloads"),
    *("label", "labels", "labeltxt", "annotation", "annotations", "ann", "anns", "instances", "obj", "default"),
    *("data", "dataset", "set", "split", "list", "cfg", "config", "coco", "voc", "yolo", "json", "txt", "xml", "xmls"),
    *("autosplit", "files"),
}
RUN_TOGETHER = re.compile(rf"\A({'|'.join(SPLIT_WORDS)})(?:set|data|images)\Z")  # As in "testset".


def folded(text: str) -> str:
    """Return a name without the differences that file systems ignore: letter case and how accents are encoded."""
    return unicodedata.normalize("NFC", text).casefold()


@lru_cache(4096)
def distinctive(folder: str) -> str:
    """Return a folder's name without its generic words: "obj_train_data" gives "train", and "images" gives ""."""
    return "_".join(word for word in re.split(r"[\s_-]+", folded(folder)) if word not in GENERIC_WORDS)


@lru_cache(4096)
def split_and_rest(name: str) -> tuple[str | None, str]:
    """Return the split that one word of `name` spells, and its other distinctive words, without any numbers.

    "cats_valid2017" gives ("val", "cats"). A name with several such words, as VOC's "train_val", names no split.
    """
    spaced = folded(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))
    joined = re.sub(r"(?<=test)[\W_](?=dev)|(?<=h[oe]ld)[\W_](?=out)", "", spaced)
    words = [RUN_TOGETHER.sub(r"\1", word) for word in re.findall(r"[^\W\d_]+", joined)]
    splits = [SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS]
    rest = [word for word in words if word not in SPLIT_WORDS and word not in GENERIC_WORDS]
    return splits[0] if len(splits) == 1 else None, "_".join(rest)


def split_named(name: str) -> str | None:
    """Return the split that a name spells and nothing else, as "Testing" or "val2017" do, but not "blood_test"."""
    split, rest = split_and_rest(name)
    return None if rest else split


def most_held_out(splits: Iterable[str | None]) -> str | None:
    """Return test if it is among `splits`, or else val, or else train, so that doubt never puts an image in train."""
    return max(filter(None, splits), key=SPLITS.index, default=None)
