"""What the Temporal UI shows. It renders Markdown, and names and messages must stay text."""

import re
from collections.abc import Iterable
from typing import Any

_MAX_SUMMARY = 180
# An underscore inside a word is never emphasis, and the timeline would show its backslash.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&#!$]|(?<![a-z])_|_(?![a-z])|:(?=//)|(?<=www)\.|@")


def plain(text: object) -> str:
    return _MARKUP.sub(lambda match: "\\" + match[0], " ".join(str(text).split()))


def summary(text: str) -> str:
    return plain(text[:_MAX_SUMMARY])


def headline(status: dict[str, Any], did: str) -> str:
    """For the timer that follows a reconcile, so that the timeline reads as a story."""
    return f"{status.get('state')} ({status.get('reason')}). {f'{did}. ' if did else ''}"


def reconcile(management: str, signal: str | None) -> str:
    """For the `keep` activity. `management` is empty if an older release's watcher reported it."""
    where = f" in the {management}" if management else ""
    return summary(f"Check tokens{where}{f': {signal}' if signal else ''}")


def details(status: dict[str, Any], management: str = "") -> str:
    remedy, findings = status.get("remedy"), status.get("findings") or ()
    actions = status.get("actions") or ()
    paragraphs = (
        f"**{plain(status.get('state'))}** ({plain(status.get('reason'))})",
        plain(status.get("message", "")),
        f"**Remedy:** {plain(remedy)}" if remedy else "",
        plain(f"As seen in the {management} ({status.get('home')}).") if management else "",
        _list("Tokens", map(_token, status.get("tokens") or ())),
        _list("Also", (f"{each.get('message')} {each.get('remedy', '')}" for each in findings)),
        _list("Recent actions", map(_action, actions)),
    )
    return "\n\n".join(filter(None, paragraphs))


def _list(title: str, entries: Iterable[str]) -> str:
    lines = "".join(f"\n- {plain(entry)}" for entry in entries)
    return f"**{title}**\n{lines}" if lines else ""


def _token(token: dict[str, Any]) -> str:
    if token.get("valid"):
        validity = f"valid until {token['expires']}" if token.get("expires") else "valid"
    else:
        validity = "not valid" if token.get("needed") else "ended, as it is no longer needed"
    policy = f"; renewal policy {token['renewal']}" if token.get("renewal") else ""
    return f"{token.get('id')} ({', '.join(token.get('roles') or ())}): {validity}{policy}"


def _action(action: dict[str, Any]) -> str:
    subject = f"{action.get('action')} {action.get('token') or ''}".strip()
    return f"{str(action.get('at'))[:19]}Z {subject}: {action.get('reason')}"
