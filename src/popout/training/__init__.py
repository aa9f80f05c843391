"""Training and evaluation. Needs the `pipeline` extra; inference never imports it."""
