"""The error for configuration that cannot be used, and a way to find errors inside exception groups."""

from collections.abc import Iterator


class SettingsError(Exception):
    """A setting or an input file cannot be used. The message is one line that names the one at fault."""


def leaf_errors(error: BaseException) -> Iterator[BaseException]:
    """Yield the errors inside `error`, however many task groups have wrapped them."""
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from leaf_errors(inner)
    else:
        yield error
