"""The entry point: results on stdout, progress on stderr, and one line for an expected error."""

import argparse
import io
import os
import signal
import sys
from collections.abc import Sequence
from functools import partial
from importlib.metadata import version

from lookhere.errors import InvalidInput, LookhereError
from lookhere_cli import (
    annotate,
    apply,
    ask,
    audit,
    caption,
    check,
    demo,
    describe,
    evaluate,
    export,
    find,
    framing,
    health,
    logs,
    package,
    report,
    serve,
    train,
)
from lookhere_cli.terminal import CommandParser, Parser

COMMANDS = (
    *(demo, describe, find, caption, ask, annotate, audit, export, apply, evaluate, report),
    *(serve, train, package, health, check),
)
_EXTRAS = {"timm": "train", "model_archiver": "torchserve", "transformers": "describe"}
_EXTRAS |= {"mcp": "mcp"}


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(
        prog="lookhere",
        description="Tell an image captioner where to look, and measure whether it listened.",
        usage="lookhere [--version] COMMAND [--help], such as `lookhere describe photo.jpg`",
        formatter_class=partial(argparse.HelpFormatter, width=120),  # one line for each command
        allow_abbrev=False,
        add_help=False,
    )
    # The usage line has these two, which leaves the screen to the commands.
    parser.add_argument("-h", "--help", action="help", help=argparse.SUPPRESS)
    parser.add_argument(
        "--version", action="version", version=version("lookhere"), help=argparse.SUPPRESS
    )
    # argparse makes the column of commands as wide as this metavar.
    commands = parser.add_subparsers(
        prog="lookhere", required=True, metavar="COMMAND ...", parser_class=CommandParser
    )
    for module in COMMANDS:
        command = commands.add_parser(
            module.__name__.rpartition(".")[2],
            help=str(module.__doc__).partition(". ")[0].removesuffix("."),
            description=module.__doc__,
            allow_abbrev=False,  # a script that used one would break when a flag is added
            add_help=False,
        )
        command.example, command.main_flags = module.EXAMPLE, module.MAIN_FLAGS
        module.add_arguments(command)
        command.add_help_flags()
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = _with_negatives_attached(argv or sys.argv[1:])
    arguments = build_parser().parse_args(words)
    arguments.typed = {word.partition("=")[0] for word in words}
    _set_up_output()
    # Else torch sends some products on a GPU to Triton, which needs a C compiler.
    os.environ.setdefault("TORCH_DISABLE_NATIVE_JIT", "1")
    stopped_by = signal.SIGINT

    def terminate(*_: object) -> None:
        """As Ctrl-C does, unwind the stack, which stops Ray and the local services."""
        nonlocal stopped_by
        stopped_by = signal.SIGTERM
        raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, terminate)
    try:
        return int(arguments.run(arguments))
    except LookhereError as error:
        print("lookhere:", " ".join(str(error).split()), file=sys.stderr)
        return 2 if isinstance(error, InvalidInput) else 1
    except ModuleNotFoundError as error:
        extra = _EXTRAS.get(error.name or "")
        remedy = f"with its [{extra}] extra" if extra else "in full"
        print(f"lookhere: this needs {error.name}; install lookhere {remedy}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("lookhere: interrupted", file=sys.stderr)
        return 128 + stopped_by
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141


def _with_negatives_attached(argv: Sequence[str]) -> list[str]:
    """argparse takes the value in `--box -20,10,50,50` for a flag."""
    joined: list[str] = []
    for word in argv:
        if joined and joined[-1] in framing.COORDINATE_FLAGS and word[:1] == "-" and "," in word:
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def _set_up_output() -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its C core logs errors that we report
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")  # children exec; none uses our channels
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logs.set_up()
