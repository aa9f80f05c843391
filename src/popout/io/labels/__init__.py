"""The one place where users' labels are read. `folder.read_labels` is the way in, and docs/labels.md the reference.

It works in four steps: `detection` tells each file's format, that format's module parses the file, `matching` finds
the image that each record means, and `pixels` checks the boxes against that image.
"""
