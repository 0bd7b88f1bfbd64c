"""The exceptions that mean something to the harness."""


class InputError(ValueError):
    """The user's config, file or model cannot be used. The command exits with status 2."""


class DataError(InputError):
    """A sample cannot be read, or the base model fails on it. No scorer is to blame."""


class JobError(Exception):
    """What went wrong in another process, in words."""


class Skip(Exception):  # noqa: N818
    """A scorer or metric does not apply here. Its values stay empty, with this reason."""


def explain(error: BaseException) -> str:
    """Say what happened in one line, naming the type of an unexpected exception."""
    text = " ".join(str(error).split())
    return (
        text
        if isinstance(error, InputError | JobError | Skip)
        else f"{type(error).__name__}: {text}"
    )
