"""Rewrites what a kubectl user types into the one form that the parser takes."""

from collections.abc import Collection, Iterator, Sequence

from tokenkeeper import owners, reasons

_TAKE_AN_OBJECT = ("explain", "history", "rotate", "revoke", "restore", "split")
_SWITCHES = (
    *("-A", "--all-namespaces", "-h", "--help", "-w", "--watch", "-y", "--yes"),
    *("--clouds", "--no-clouds", "--dry-run", "--version"),
)


def normalize(typed: Sequence[str], commands: Collection[str]) -> list[str]:
    first = next(_positions(typed), None)
    if first is None or typed[first] not in commands:
        return list(typed)
    command, rest = typed[first], [*typed[:first], *typed[first + 1 :]]
    if command == "move" and not {"-h", "--help"} & set(rest):
        return [command, "--", *rest]  # They are clusterctl's, and must reach it as they are.
    return [command, *(_with_one_object(rest) if command in _TAKE_AN_OBJECT else rest)]


def _positions(words: Sequence[str]) -> Iterator[int]:
    """Of the words that are neither a flag nor a flag's value."""
    is_value = False
    for position, word in enumerate(words):
        if not is_value and not word.startswith("-"):
            yield position
        is_value = not is_value and _takes_the_next_word(word)


def _takes_the_next_word(word: str) -> bool:
    is_bare = "=" not in word if word.startswith("--") else word.startswith("-") and len(word) == 2
    return is_bare and word not in _SWITCHES


def _with_one_object(words: list[str]) -> list[str]:
    """`KIND NAME`, and a workflow's `[FLEET/]KIND/NAMESPACE/NAME`, become `KIND/NAME`."""
    positions = list(_positions(words))
    flags = [word for position, word in enumerate(words) if position not in positions]
    match [words[position].split("/") for position in positions]:
        case [[kind], [name]]:
            return [f"{kind}/{name}", *flags]
        case [[*fleet, kind, namespace, name]] if len(fleet) <= 1 and owners.is_name(namespace):
            flags = _implied(flags, namespace, "--namespace", "-n")
            return [f"{kind}/{name}", *(_implied(flags, fleet[0], "--fleet") if fleet else flags)]
    return words


def _implied(flags: list[str], value: str, *spellings: str) -> list[str]:
    """Adds a flag whose value is part of a workflow ID, unless it is there already."""
    for word, following in zip(flags, [*flags[1:], ""], strict=False):
        if spelling := next(filter(word.startswith, spellings), None):
            given = word.removeprefix(spelling).removeprefix("=") or following
            if given != value:
                raise reasons.UsageError(
                    f"The workflow ID says {value}, but {spelling} says {given}. Leave one out."
                )
            return flags
    return [*flags, f"{spellings[0]}={value}"]
