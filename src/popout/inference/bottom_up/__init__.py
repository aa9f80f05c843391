"""Search with no labels (after Siva et al. 2013): `discover`."""
