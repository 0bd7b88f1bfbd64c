"""The exceptions that mean something to the harness."""

import traceback


class InputError(ValueError):
    """The user's config, file or model cannot be used. The command exits with status 2."""


class DataError(InputError):
    """A sample cannot be read, or the base model fails on it. No scorer is to blame."""


class JobError(Exception):
    """What went wrong in another process, in words."""


class Skip(Exception):  # noqa: N818
    """A scorer or metric does not apply here. Its values stay empty, with this reason."""


def released(error: Exception) -> Exception:
    """Drop the variables that an error's frames hold, such as a network, so that it can be kept."""
    cause: BaseException | None = error
    while cause is not None:
        traceback.clear_frames(cause.__traceback__)
        cause = cause.__cause__ or cause.__context__
    return error


def explain(error: BaseException) -> str:
    """Say what happened in one line, naming the type of an unexpected exception."""
    text = " ".join(str(error).split())
    return (
        text
        if isinstance(error, InputError | JobError | Skip)
        else f"{type(error).__name__}: {text}"
    )
