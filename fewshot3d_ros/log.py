"""Formatting of log messages that contain text from requests, message headers or a bank."""

import traceback

from fewshot3d_core import BankError, ModelUnavailableError
from fewshot3d_core.text import escape_unprintable

EXPECTED_ERRORS = (ValueError, BankError, ModelUnavailableError)
"""Errors whose message states the cause, so that they need no traceback."""
MAX_MESSAGE_LENGTH = 2000


def truncate_message(message: str) -> str:
    """Elide the middle of a `message` above MAX_MESSAGE_LENGTH characters; the cause is usually at its end."""
    if len(message) <= MAX_MESSAGE_LENGTH:
        return message
    half = MAX_MESSAGE_LENGTH // 2
    return f"{message[:half]}[{len(message) - 2 * half} characters omitted]{message[-half:]}"


def format_log_message(message: str, error: Exception | None = None) -> str:
    """Return `message` as one truncated, escaped line, followed by the traceback of an unexpected `error`."""
    line = escape_unprintable(truncate_message(message))
    if error is None or isinstance(error, EXPECTED_ERRORS):
        return line
    return f"{line}\n{''.join(traceback.format_tb(error.__traceback__))}{type(error).__name__}"
