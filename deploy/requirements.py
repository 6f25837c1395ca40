"""Prints what the image installs: the project's dependencies, less those that it has no use for."""

import pathlib
import re
import tomllib

# Only the embedded Temporal needs it, and that does not run in a Pod.
LEFT_OUT = frozenset({"py-rattler"})


def main() -> None:
    project = tomllib.loads(pathlib.Path("pyproject.toml").read_text())["project"]
    for requirement in project["dependencies"]:
        if re.split(r"[^\w.-]", requirement)[0] not in LEFT_OUT:
            print(requirement)


if __name__ == "__main__":
    main()
