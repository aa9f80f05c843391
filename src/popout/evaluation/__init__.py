"""Measuring a model on labelled images: protocols, metrics and reports."""
