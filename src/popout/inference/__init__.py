"""The default method, `fast`: from images and trained heads to results."""
