"""Help, flags and tables, as a person meets them. None of it needs a model."""

import re
import shlex
import sys

import pytest

from lookhere import Decoding, Steering, Target
from lookhere.options import TargetOptions
from lookhere_cli import steering
from lookhere_cli.main import COMMANDS, build_parser
from lookhere_cli.terminal import print_table

NAMES = [module.__name__.rpartition(".")[2] for module in COMMANDS]


@pytest.mark.parametrize("name", NAMES)
def test_help_fits_a_screen_and_opens_with_an_example_that_parses(cli, monkeypatch, name):
    monkeypatch.setenv("COLUMNS", "80")
    (code, short, _), (_, full, _) = cli(name, "--help"), cli(name, "--help-all")
    lines = short.splitlines()
    assert (code, lines[0].split()[:3]) == (0, ["$", "lookhere", name])
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 80
    for example in re.findall(r"\$ lookhere (.*)", short):
        build_parser().parse_args(shlex.split(example))
    assert set(re.findall(r"--[\w-]+", short)) < set(re.findall(r"--[\w-]+", full))


def test_the_list_of_commands_fits_a_screen(cli):
    lines = cli("--help")[1].splitlines()
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 100


@pytest.mark.parametrize("group", [TargetOptions, Steering, Decoding])
def test_every_option_has_a_flag_that_sets_it_alone(group, monkeypatch):
    monkeypatch.delenv("LOOKHERE_NAMER")  # "none" sets skip_second_look
    for name, option in group.declared().items():
        if name == "return_attention":  # --overlay and --per-word ask for it
            continue
        values = {bool: True, int: 1, float: option.bounds[1], tuple: ("dog",), str: "unlimited"}
        value = option.choices[-1] if option.choices else values[option.kind]
        value = "0,4-11" if option.metavar == "LIST" else value
        typed = {bool: [], tuple: ["dog"]}.get(option.kind, [str(value)])
        words = ["caption", "photo.jpg", f"--{name.replace('_', '-')}", *typed]
        options = {name: value}
        if group is not TargetOptions:
            options = {group.__name__.lower(): group(**options)}
        assert steering.template(build_parser().parse_args(words)) == Target(**options)


def test_a_table_is_aligned_on_a_terminal_and_plain_in_a_pipe(capsys, monkeypatch):
    headings, rows = (
        ("#", "Name", "Label", "Caption"),
        [(9, "自転車", "", "a"), (10, "o\nx", "", "b")],
    )
    print_table(headings, rows[:1])
    print_table(headings, rows, ["as", "given"])
    assert capsys.readouterr().out == "9\t自転車\t\ta\nas\ngiven\n"
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    print_table(headings, rows)
    print_table(headings, [])
    assert capsys.readouterr().out.splitlines() == [
        "#   Name    Caption",
        "--  ------  -------",
        "9   自転車  a",
        "10  o x     b",
    ]
