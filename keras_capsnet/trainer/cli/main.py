"""Runs a command, and turns what goes wrong into a message and an exit status."""

import io
import os
import signal
import sys
from collections.abc import Callable, Sequence

from keras_capsnet.errors import UserError
from keras_capsnet.trainer.cli import messages
from keras_capsnet.trainer.cli.parser import build_parser, in_flags


def main(arguments: Sequence[str], load_package: Callable[[], object] = lambda: None) -> int:
    """Run the command in `arguments`. `load_package` is called once they have been accepted."""
    try:
        options = build_parser().parse_args(arguments)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
        with messages.quiet_start():
            load_package()
            from keras_capsnet.trainer.cli.commands import run_command
        with messages.on_standard_error():
            run_command(options)
        sys.stdout.flush()
    except BrokenPipeError:  # As in `predict | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (UserError, OSError) as error:
        print(f"keras-capsnet: error: {in_flags(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt as interruption:
        return 128 + int(getattr(interruption, "number", signal.SIGINT))
    return 0
