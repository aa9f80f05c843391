"""Images to grids of patch features."""
