"""The further data sets that the region heads are trained on: one in each subfolder of `train_regions.domains`."""

from pathlib import Path


def domain_folders(folder: Path) -> list[Path]:
    """Return the subfolders in order of name, without hidden ones."""
    return sorted(path for path in folder.glob("*/") if not path.name.startswith("."))
