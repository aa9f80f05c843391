"""Siva et al. 2013: unsupervised saliency, and object proposals sampled from it."""
