"""Building the bottom-up half from unlabelled images, for `popout index` and the pipeline alike."""
