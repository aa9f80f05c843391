"""`annotate`: from a folder of images to labels that a detector can train on."""
