"""The `evaluate` command."""


def evaluate() -> None:
    """This command is being built."""
    raise NotImplementedError
