"""Training the heads that propose, refine and rank regions, on many domains."""
