"""Starts the command line. It imports little first, so that an early Ctrl-C is met like any other."""

import signal
import sys


def main() -> None:
    interrupts: list[int] = []

    def interrupt(number: int, _frame: object) -> None:
        interrupts.append(number)
        raise KeyboardInterrupt

    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, interrupt)
    try:
        from kpuc.cli import app

        app.main()
    except (KeyboardInterrupt, Exception):
        # An interrupted import may fail with any exception, such as NumPy's ImportError.
        if not interrupts:
            raise
        sys.exit("\nAborted!")
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)


if __name__ == "__main__":
    main()
