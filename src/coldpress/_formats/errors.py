"""The error that commands show as a plain message."""


class InputError(ValueError):
    """Something is wrong with a file or a setting that the user gave. The message names it."""
