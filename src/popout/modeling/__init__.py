"""popout's own networks. They take and return tensors, and know nothing of files."""
