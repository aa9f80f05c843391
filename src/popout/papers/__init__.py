"""The `paper` method: He et al. 2016 and Siva et al. 2013, as published. docs/papers.md lists every departure."""
