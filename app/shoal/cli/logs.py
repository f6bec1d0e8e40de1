"""Logging to stderr: text on a terminal, and one JSON object per line otherwise."""

import logging
import sys

import structlog
from structlog.typing import EventDict, Processor

from shoal.settings.connection import ConnectionSettings
from shoal.text import escape_control_characters


def configure_logs(settings: ConnectionSettings) -> None:
    """Send Shoal's, librdkafka's and Python's own messages through one formatter."""
    is_terminal = sys.stderr.isatty()
    use_text = settings.log_format == "text" or (settings.log_format == "auto" and is_terminal)

    def sanitize_entry(_logger: object, _level: str, entry: EventDict) -> EventDict:
        texts = {
            key: settings.redact_secrets(text)
            for key, text in entry.items()
            if isinstance(text, str)
        }
        if use_text:
            texts["event"] = escape_control_characters(
                texts.get("event", "")
            )  # the renderer quotes the others
        return {**entry, **texts}

    processors: list[Processor] = [
        structlog.stdlib.add_log_level,
        structlog.stdlib.ProcessorFormatter.remove_processors_meta,
        structlog.processors.TimeStamper("%H:%M:%S" if use_text else "iso", utc=not use_text),
        structlog.processors.format_exc_info,
        sanitize_entry,
        _create_text_renderer(is_terminal) if use_text else structlog.processors.JSONRenderer(),
    ]
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(processors=processors))
    # Other libraries stay at warnings: an HTTP client's info logs can contain credentials.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    for name in ("shoal", "librdkafka"):
        logging.getLogger(name).setLevel(settings.log_level.upper())
    structlog.configure(
        processors=[structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=lambda *_: logging.getLogger("shoal"),
        wrapper_class=structlog.stdlib.BoundLogger,
    )


def _create_text_renderer(colors: bool) -> Processor:
    return structlog.dev.ConsoleRenderer(
        colors=colors,
        sort_keys=False,
        repr_native_str=True,
        exception_formatter=structlog.dev.plain_traceback,
    )
