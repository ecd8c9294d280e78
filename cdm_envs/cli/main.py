"""The ``cdm`` command. Each subcommand imports what it needs only when it runs."""

import atexit
import gc
import io
import sys

import typer

from cdm_envs.cli import bench, diagnose, environments, estimate
from cdm_envs.core.errors import InputError, MissingExtra

app = typer.Typer(
    help="Causal decision making: environments that know their true effects.",
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command("list")(environments.list_catalogue)
for command in (
    *(estimate.estimate, diagnose.diagnose),
    *(environments.describe, environments.truth, environments.generate),
    *(bench.bench, bench.sweep, bench.report),
):
    app.command()(command)


def main(arguments: list[str] | None = None) -> int:
    """Run the command. A user's mistake is printed in one line, with no traceback."""
    if arguments is None:
        arguments = sys.argv[1:]
        # Searching the libraries' objects for garbage at exit would take a fifth of a short run.
        atexit.register(gc.freeze)
        if isinstance(sys.stdout, io.TextIOWrapper):
            # Redirected output on Windows has no arrows, nor every letter of a user's labels.
            sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return app(arguments or ["--help"], prog_name="cdm", standalone_mode=False) or 0
    except (InputError, MissingExtra, OSError, MemoryError) as error:
        message = str(error)
    except typer.Abort:
        message = "interrupted"
    except Exception as error:
        # Typer's usage errors have no public base class.
        if not hasattr(error, "format_message"):
            raise
        message = error.format_message()
    print("error:", " ".join(message.split()), file=sys.stderr)
    return 2
