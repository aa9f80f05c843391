"""He et al. 2016: top-down saliency from exemplars, by a CNN on sliding windows."""
