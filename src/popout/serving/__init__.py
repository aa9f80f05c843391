"""The HTTP endpoints, and running them under TorchServe."""
