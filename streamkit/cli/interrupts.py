"""Makes SIGTERM stop any command as Ctrl-C does, so that staged files are cleared away."""

import signal
from typing import Any

_CAN_BLOCK = hasattr(signal, "pthread_sigmask")


def handle_interrupts() -> None:
    """Must be called before any thread starts, since a thread inherits the signals that are blocked."""
    signal.signal(signal.SIGTERM, _interrupt)
    if _CAN_BLOCK and signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        # A shell starts a background job with Ctrl-C ignored. But asyncio stops a run cleanly only if it finds the
        # default handler in place, and SIGTERM needs that. So such a job blocks Ctrl-C instead.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        signal.signal(signal.SIGINT, signal.default_int_handler)


def accept_sigint() -> None:
    """Lets SIGINT through again, for a service, which it stops even in the background."""
    if _CAN_BLOCK:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})


def _interrupt(number: int, frame: Any) -> None:
    handler = signal.getsignal(signal.SIGINT)
    (handler if callable(handler) else signal.default_int_handler)(signal.SIGINT, frame)
