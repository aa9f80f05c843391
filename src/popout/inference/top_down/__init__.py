"""Exemplar-driven search (after He et al. 2016): `identify` and `find`."""
