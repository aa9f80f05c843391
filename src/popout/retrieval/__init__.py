"""Searching a large collection: an index proposes images, and the model checks the best of them."""
