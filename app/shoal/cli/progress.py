"""Status messages and progress bars, on stderr."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click
lazy from numba.core import event
lazy from rich.console import Console
lazy from rich.progress import Progress

from shoal.text import escape_control_characters
lazy from shoal.decoding.records import Notice


def print_status(text: str) -> None:
    print(escape_control_characters(text), file=sys.stderr, flush=True)


def format_notice(notice: Notice) -> str:
    details = "; ".join(
        f"{name.replace('_', ' ')}: {value}" for name, value in notice.fields.items()
    )
    prefix = "Warning: " if notice.is_warning else "Note: "
    return f"{prefix}{notice.message} ({details})" if details else f"{prefix}{notice.message}"


@contextmanager
def show_progress_bar(title: str, enabled: bool = True) -> Iterator[Callable[[float], object]]:
    """Yield a callback for the completed fraction. The bar is shown only on a terminal."""
    if not (enabled and sys.stderr.isatty()):
        yield lambda _: None
        return
    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=None)
        yield lambda fraction: bar.update(task, completed=fraction, total=1)


def announce_compilation(log: Callable[[str], object] = print_status) -> None:
    """Call `log` once if the current command compiles a kernel that is not in numba's cache."""

    class CompilationListener(event.Listener):
        has_logged = False

        def on_start(self, _: Any) -> None:
            if not self.has_logged:
                self.has_logged = True
                log("Compiling for this machine. It takes a while, but only on the first run.")

        def on_end(self, _: Any) -> None:
            pass

    listener = event.install_listener("numba:compile", CompilationListener())
    click.get_current_context().with_resource(listener)
