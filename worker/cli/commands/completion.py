"""`tokenkeeper completion`"""

from typing import Literal

from worker import cli


def completion(shell: Literal["bash", "zsh", "fish"], /) -> None:
    """Print the shell completion script.

    Args:
        shell: The shell, which loads it with `source <(tokenkeeper completion bash)`.
    """
    print(cli.app.generate_completion(prog_name="tokenkeeper", shell=shell))
