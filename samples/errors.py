"""Shows a user's mistake as its cause and remedy, without a traceback."""

from collections.abc import Callable

import kpuc


def run(main: Callable[[], None]) -> None:
    try:
        main()
    except kpuc.UserError as error:
        raise SystemExit(str(error)) from None
