"""The exceptions that mean something to the harness."""

import signal
import traceback
from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """The user's config, file or model cannot be used. The command exits with status 2."""


class DataError(InputError):
    """A sample cannot be read, or the base model fails on it. No scorer is to blame."""


class JobError(Exception):
    """What went wrong in another process, in words."""


class ExitError(JobError):
    """A plugin tried to end the program, or did so in an earlier run."""


class Skip(Exception):  # noqa: N818
    """A scorer or metric does not apply here. Its values stay empty, with this reason."""


@contextmanager
def contained() -> Iterator[None]:
    """Turn `sys.exit` and its like into an ordinary error, unless a signal caused it."""
    try:
        yield
    except (Exception, KeyboardInterrupt):
        raise
    except BaseException as error:
        frames = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
        # Slurm's requeueing, for one, exits from a signal handler.
        handlers = map(signal.getsignal, signal.valid_signals())
        if any(getattr(handler, "__code__", None) in frames for handler in handlers):
            raise
        raise ExitError(f"it tried to end the program with {error!r}") from error


@contextmanager
def as_input_error(what: str, *kinds: type[Exception]) -> Iterator[None]:
    """Turn errors of these kinds into bad input that begins with `what`."""
    try:
        yield
    except InputError:
        raise
    except kinds as error:
        raise InputError(f"{what}: {explain(error)}") from error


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


def printable(text: str) -> str:
    """Drop the characters with which someone else's words could steer a terminal or end a line."""
    return "".join(filter(str.isprintable, text))
