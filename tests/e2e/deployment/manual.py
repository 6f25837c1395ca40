"""The commands of docs/install.md, so that the tests run what a reader would."""

import re
import tomllib

from tests.deploy.chart import ROOT

VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]


def blocks(heading, **replacements):
    """The shell blocks under a heading, with the reader's values for its placeholders."""
    text = (ROOT / "docs/install.md").read_text()
    section = text.split(f"\n## {heading}\n")[1].partition("\n## ")[0]
    for placeholder, value in replacements.items():
        section = re.sub(rf"(?<![\w-]){placeholder}(?![\w-])", value, section)
    return re.findall(r"^ *```sh\n(.*?)^ *```", section, re.DOTALL | re.MULTILINE)
