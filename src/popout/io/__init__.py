"""Reading and writing users' inputs and popout's own files: images, folders, labels and models."""
