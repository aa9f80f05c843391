"""Training He et al.'s networks on pixels."""
