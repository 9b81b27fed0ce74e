"""What the command line reports in one line, without a traceback."""


class InputError(ValueError):
    """Something that the user can put right. The message says where the fault is and what to do."""


class Diverged(InputError):
    """Training made the loss or the weights infinite."""


class Interrupted(KeyboardInterrupt):
    """A run saved itself and stopped on a signal."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number
