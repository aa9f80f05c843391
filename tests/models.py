"""Copies of a model with some fields of its configuration changed."""

import shutil
from dataclasses import replace

import popout
from popout.io.manifest import MANIFEST_FILE, Manifest


def reconfigured(source, folder, **sections):
    """Save the model in `source` to `folder`, with each section's dictionary of changes, and load it."""
    manifest = Manifest.read(source)
    config = manifest.config(source)
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns(MANIFEST_FILE))
    changed = {name: replace(getattr(config, name), **changes) for name, changes in sections.items()}
    Manifest.seal(folder, manifest.method, manifest.encoder, replace(config, **changed))
    return popout.load(folder, "cpu")
