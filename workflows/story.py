"""What the Temporal UI shows. It renders Markdown, and names and messages must stay text."""

import re
from typing import Any

_MAX_SUMMARY = 150
_MARKUP = re.compile(r"[\\`*_\[\]<>|~&#!$]|:(?=//)|(?<=www)\.|@")


def plain(text: object) -> str:
    return _MARKUP.sub(lambda match: "\\" + match[0], " ".join(str(text).split()))


def summary(text: str) -> str:
    return plain(text[:_MAX_SUMMARY])


def details(status: dict[str, Any]) -> str:
    lines = [
        f"**{plain(status.get('state'))}** ({plain(status.get('reason'))})",
        "",
        plain(f"{status.get('message', '')} {status.get('remedy', '')}"),
        "",
    ]
    for token in status.get("tokens") or ():
        roles = ", ".join(token.get("roles") or ())
        validity = f"valid until {token.get('expires')}" if token.get("valid") else "not valid"
        lines.append("- " + plain(f"Token {token.get('id')} ({roles}): {validity}"))
    for finding in status.get("findings") or ():
        lines.append("- " + plain(f"{finding.get('message')} {finding.get('remedy', '')}"))
    return "\n".join(lines)
