"""Detecting the classes that `popout train` has taught a model, with no concepts given."""
