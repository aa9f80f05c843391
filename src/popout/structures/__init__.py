"""The values that popout passes around: images, boxes, concepts, features and results."""
