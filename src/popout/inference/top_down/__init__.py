"""Search from exemplars (after He et al. 2016): `identify` and `find`."""
