"""Another build of the product to upgrade to, for as long as there is no other release."""

import shutil
from pathlib import Path

import tokenkeeper

PACKAGES = ("tokenkeeper", "activities", "workflows", "worker")
NEW_FIELD = "from_next_release"

_GAIN_A_FIELD = f"""

class Record(Record):
    {NEW_FIELD}: bool = False

    @pydantic.model_validator(mode="before")
    @classmethod
    def _fill(cls, data):
        return data | {{"{NEW_FIELD}": True}} if isinstance(data, dict) else data
"""


def next_release(directory: Path) -> Path:
    """Copy the product, and give every stored model a field that the copy always fills."""
    root = Path(tokenkeeper.__file__).parents[1]
    for package in PACKAGES:
        shutil.copytree(root / package, directory / package)
    with (directory / "tokenkeeper" / "records.py").open("a") as records:
        records.write(_GAIN_A_FIELD)
    return directory
