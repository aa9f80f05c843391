"""The `train` command."""


def train() -> None:
    """This command is being built."""
    raise NotImplementedError
