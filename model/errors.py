"""The errors that a user can cause and mend."""


class CpdgError(Exception):
    """The message is for the user: it names the cause and, where there is one, the remedy."""


class TrainingError(CpdgError):
    """These events and settings cannot give a model."""


class QueryError(CpdgError):
    """A query is malformed, names a task that the model does not have, or names none where it must."""


class NoClassifierError(CpdgError):
    """The task could not be trained."""


class NoLinksError(CpdgError):
    """The model was trained on a log that has no links to learn."""


class FormatError(CpdgError):
    """Stored data was written by a newer release."""


class DamagedError(CpdgError):
    """A stored file is missing, or is not as it was written."""


def check_format(what: str, found: int, supported: int) -> None:
    if found > supported:
        raise FormatError(f"{what} has format {found}, but this release reads up to {supported}: upgrade cpdg")
