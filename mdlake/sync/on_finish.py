"""Send a refresh's summary to the command or webhook that the `on_finish` setting names."""

import os
import re
import shlex
import subprocess
from collections.abc import Mapping
from concurrent.futures import Future
from threading import Thread

import msgspec

from mdlake.config import Settings
from mdlake.events import Bus, Notice

TIME_LIMIT_SECONDS = 30.0
_VARIABLE = re.compile(r"\$\{(\w+)\}")


def announce(settings: Settings, bus: Bus, summary: Mapping[str, object]) -> None:
    """Send the summary. Report a failure as a notice, without the setting, which may contain a secret."""
    if settings.on_finish and (problem := _deliver(settings.on_finish, msgspec.json.encode(summary))):
        bus.publish(Notice(f"on_finish failed: {problem}. No data is affected; check it in lake.toml."))


def _deliver(target: str | list[str], summary: bytes) -> str | None:
    try:
        words = _split(target) if isinstance(target, str) else target
        # Expand variables after splitting, so that a variable's value stays one argument.
        words = [_VARIABLE.sub(lambda found: os.environ[found[1]], word) for word in words]
    except KeyError as error:
        return f"the environment has no {error.args[0]}"
    except ValueError:
        return "a quotation mark is not closed"
    if len(words) == 1 and words[0].lower().startswith(("http://", "https://")):
        return _post(words[0], summary)
    return _execute(words, summary) if words else None


def _split(command: str) -> list[str]:
    # Backslashes are left alone, as Windows paths have them.
    lexer = shlex.shlex(command, posix=True)
    lexer.whitespace_split, lexer.escape, lexer.commenters = True, "", ""
    return list(lexer)


def _execute(words: list[str], summary: bytes) -> str | None:
    silent = subprocess.DEVNULL
    try:
        ended = subprocess.run(
            words, input=summary, stdout=silent, stderr=silent, timeout=TIME_LIMIT_SECONDS, check=False
        )
    except subprocess.TimeoutExpired:
        return f"the command was stopped after {TIME_LIMIT_SECONDS:g} s"
    except (OSError, ValueError) as error:
        return f"the command did not start ({getattr(error, 'strerror', None) or error})"
    return f"the command exited with {ended.returncode}" if ended.returncode else None


def _post(url: str, summary: bytes) -> str | None:
    import httpx

    outcome: Future[str | None] = Future()

    def send() -> None:
        try:
            headers = {"Content-Type": "application/json"}
            with httpx.stream(
                "POST", url, content=summary, headers=headers, timeout=TIME_LIMIT_SECONDS
            ) as reply:
                problem = None if reply.is_success else f"the webhook answered {reply.status_code}"
        except Exception as error:
            problem = f"the webhook was not reached ({type(error).__name__})"
        outcome.set_result(problem)

    # httpx limits each read, and not the whole call.
    Thread(target=send, name="mdlake-webhook", daemon=True).start()
    try:
        return outcome.result(TIME_LIMIT_SECONDS)
    except TimeoutError:
        return f"the webhook did not answer in {TIME_LIMIT_SECONDS:g} s"
