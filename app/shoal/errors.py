"""Errors that a user can act on. Each message is one line: the cause, then the remedy."""


class ShoalError(Exception):
    """The base class. The command line prints these without a traceback."""


class SettingsError(ShoalError, ValueError):
    """A setting is unknown, or its value is invalid."""


class InputError(ShoalError, ValueError):
    """A file or an array cannot be read as records."""


class StateError(ShoalError):
    """Stored state is corrupt, incomplete or in an unsupported format."""


class NewerFormatError(StateError):
    """Stored state was written by a newer release. It is intact, so a reset is not the remedy."""

    def __init__(self, subject: str, stored_version: int, supported_version: int) -> None:
        super().__init__(subject, stored_version, supported_version)

    def __str__(self) -> str:
        return "{} has format {}, newer than this release's {}; upgrade Shoal".format(*self.args)
