"""The failure that a simulation reports to its user."""


class InputError(Exception):
    """A file or an option that cannot be simulated. The message names the place and the cause."""
