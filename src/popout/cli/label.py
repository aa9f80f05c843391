"""The `label` command."""


def label() -> None:
    """This command is being built."""
    raise NotImplementedError
