"""The errors that popout raises on purpose. Each message says which input, what is wrong and what to do."""

from collections.abc import Callable


class PopoutError(Exception):
    """An error that the user can put right."""


class InputError(PopoutError, ValueError):
    """An image, box, concept, label or setting that can't be used."""


class TooLargeError(InputError):
    """An input past a stated limit."""


class ModelError(PopoutError, RuntimeError):
    """A model that can't be loaded, or that can't do what was asked."""


class ServerError(PopoutError, RuntimeError):
    """A server that can't be reached, refuses the key, or stays too busy."""


OnError = Callable[[InputError], None]  # A folder job calls this for each input that it leaves out.
