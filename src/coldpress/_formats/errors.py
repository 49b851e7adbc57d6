"""The errors that commands show as plain messages."""


class InputError(ValueError):
    """Something is wrong with a file or a setting that the user gave. The message names it."""


class MissingExtra(ModuleNotFoundError):
    """An optional library is needed. The message has the command that installs it."""
