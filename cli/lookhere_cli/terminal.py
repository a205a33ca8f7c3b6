"""What a person reads on a terminal: a command's short help, and tables of results."""

import argparse
import shutil
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from lookhere import Span


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see {self.prog} --help)\n")


class CommandParser(Parser):
    """`--help` has the example, what is required and `main_flags`. `--help-all` has everything."""

    example = ""
    main_flags: Sequence[str] = ()

    def add_help_flags(self) -> None:
        self.add_argument("-h", "--help", action=_Help, nargs=0, help="the main options")
        self.add_argument("--help-all", action=_Help, nargs=0, help="every option")

    def short_help(self) -> str:
        shown = []
        for action in self._actions:
            if action.required or not action.option_strings:
                shown.append(action)
        required = list(shown)
        for flag in (*self.main_flags, "--help-all"):
            if (action := self._option_string_actions[flag]) not in shown:
                shown.append(action)
        width = min(shutil.get_terminal_size().columns, 100)
        formatter = argparse.HelpFormatter(self.prog, max_help_position=26, width=width)
        formatter.add_text(self.description)
        formatter.add_usage(None, required, [])
        formatter.start_section(None)
        formatter.add_arguments(action for action in shown if action.help)
        formatter.end_section()
        return formatter.format_help()


class _Help(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *given: object, **_: object) -> None:
        assert isinstance(parser, CommandParser)
        for line in parser.example.splitlines():
            print(f"  $ {line}")
        print()
        print(parser.format_help() if self.dest == "help_all" else parser.short_help(), end="")
        parser.exit()


def print_table(
    headings: Sequence[str], rows: Sequence[Sequence[object]], plain: Iterable[str] | None = None
) -> None:
    """On a terminal, the rows in aligned columns under their headings, less any empty column.

    In a pipe, the lines of `plain`; by default, each row's cells with tabs between them.
    """
    if not sys.stdout.isatty():
        for line in ("\t".join(map(str, row)) for row in rows) if plain is None else plain:
            print(line)
        return
    columns = []
    for heading, *values in zip(headings, *rows, strict=True):
        cells = [_printable(str(value)) for value in values]
        if any(cells):
            width = max(map(_width, [heading, *cells]))
            column = [heading, "-" * width, *cells]
            columns.append([cell + " " * (width - _width(cell)) for cell in column])
    for row in zip(*columns, strict=True):
        print("  ".join(row).rstrip())


def _printable(text: str) -> str:
    """A label or a file's name may hold line breaks, or codes that a terminal would obey."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _width(text: str) -> int:
    """In a terminal's cells. Chinese and Japanese letters take two, and combining accents none."""
    wide = sum(unicodedata.east_asian_width(letter) in "WF" for letter in text)
    return len(text) + wide - sum(bool(unicodedata.combining(letter)) for letter in text)


def with_boxes(text: str, spans: Iterable["Span"]) -> str:
    """A grounded caption with each phrase's box after it: "a dog [40,60,200,150] on ..."."""
    for span in sorted(spans, key=lambda span: span.end)[::-1]:
        if span.bbox:
            box = ",".join(f"{value:.0f}" for value in span.bbox.xywh)
            text = f"{text[: span.end]} [{box}]{text[span.end :]}"
    return text
