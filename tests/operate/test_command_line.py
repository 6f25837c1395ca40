"""What the command does before it reaches any server."""

import importlib.metadata
import re
import subprocess
import sys
import typing

import pytest

from lab import demo, worker
from worker import cli
from worker.cli import arguments as rewriting
from worker.cli.commands import demo as demo_command


def run(capsys, *arguments):
    with pytest.raises(SystemExit) as ended:
        sys.exit(cli.invoke(list(arguments)))
    return ended.value.code, capsys.readouterr()


def test_the_version_is_the_distributions(capsys):
    status, output = run(capsys, "--version")
    assert (status, output.out.strip()) == (0, importlib.metadata.version("capi-tokenkeeper"))


@pytest.mark.parametrize("command", cli.COMMANDS)
def test_each_command_has_help(capsys, command):
    status, output = run(capsys, command, "--help")
    assert status == 0
    assert f"tokenkeeper {command}" in output.out


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_a_completion_script_knows_commands_and_flags(capsys, shell):
    status, output = run(capsys, "completion", shell)
    assert status == 0
    assert all(word in output.out for word in (*cli.COMMANDS, "join-grace"))


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("ex", "explain"), ("demo long", "long-pause"), ("run --join-g", "--join-grace")],
)
def test_bash_completes(capsys, tmp_path, typed, offered):
    script = run(capsys, "completion", "bash")[1].out
    ask = (
        f"COMP_WORDS=(tokenkeeper {typed}); COMP_CWORD={len(typed.split())}; "
        "$(complete -p tokenkeeper | sed -E 's/.*-F ([^ ]+).*/\\1/'); echo ${COMPREPLY[@]}"
    )
    result = subprocess.run(
        ["bash"], input=f"{script}\n{ask}", capture_output=True, text=True, cwd=tmp_path, check=True
    )
    assert result.stdout.split() == [offered]


@pytest.mark.parametrize("arguments", [("audit", "--namespce", "x"), ("audit", "-o", "xml")])
def test_a_mistyped_flag_is_not_mistaken_for_a_verdict(capsys, arguments):
    status, output = run(capsys, *arguments)
    assert (status, output.out) == (2, "")
    assert arguments[1] in output.err


def test_a_misspelt_key_stops_the_worker_with_one_line(tmp_path):
    (tmp_path / "settings.yaml").write_text("rotate_afer: 2h\n")
    result = worker.cli("run", "--config", "settings.yaml", directory=tmp_path)
    assert result.returncode == 2
    assert result.stderr == (
        "tokenkeeper: rotate_afer in settings.yaml is not a setting. Did you mean rotate_after?\n"
    )


def test_the_demo_offers_exactly_the_labs_cases():
    assert list(typing.get_args(demo_command.Case)) == [case.name for case in demo.CASES]


def test_the_demo_says_so_where_the_lab_is_absent(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "lab", None)
    status, output = run(capsys, "demo")
    assert status == 2
    assert "The demo needs the module lab" in output.err


@pytest.mark.parametrize(
    ("typed", "parsed"),
    [
        ("explain machine foo", "explain machine/foo"),
        ("explain machine -n ns foo", "explain machine/foo -n ns"),
        ("-n status --context=audit status", "status -n status --context=audit"),
        ("-A audit", "audit -A"),
        ("-nns --dry-run revoke machine demo", "revoke machine/demo -nns --dry-run"),
        ("history machine/ns/foo", "history machine/foo --namespace=ns"),
        ("history machine/ns/foo -n ns", "history machine/foo -n ns"),
        ("rotate eu/machinepool/ns/foo", "rotate machinepool/foo --namespace=ns --fleet=eu"),
        ("-n ns move --to-kubeconfig a/b/c", "move -- -n ns --to-kubeconfig a/b/c"),
        ("--version", "--version"),
    ],
)
def test_what_a_kubectl_user_types_is_understood(typed, parsed):
    assert rewriting.normalize(typed.split(), cli.COMMANDS) == parsed.split()


def test_a_workflow_id_and_another_namespace_are_refused(capsys):
    status, output = run(capsys, "revoke", "machine/prod/foo", "--namespace=test")
    assert (status, "says prod, but --namespace says test" in output.err) == (2, True)


@pytest.mark.parametrize("command", [each for each in cli.COMMANDS if each != "move"])
def test_help_shows_a_commands_own_flags_before_the_settings(capsys, command):
    titles = re.findall(r"╭─ (\w+)", run(capsys, command, "--help")[1].out)
    assert titles and "Settings" not in titles[:-1]
