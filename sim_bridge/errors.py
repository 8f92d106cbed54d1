"""The exceptions that the command line reports as a message, without a traceback."""


class InputError(Exception):
    """A file, setting or argument is invalid. The message names it and states what is valid."""


class RunError(Exception):
    """A started run cannot continue, for example because a simulator or a worker has failed."""


class DivergenceError(RunError):
    """Training produced NaN or infinity. Resuming the run would reproduce the error."""


class TableFullError(RunError):
    """A Q-table has reached its memory limit. Its values are valid, and can be checkpointed."""
