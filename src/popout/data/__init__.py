"""Training data: ingesting, splitting, augmenting, composing and encoding it."""
