"""The `search` command."""


def search() -> None:
    """This command is being built."""
    raise NotImplementedError
