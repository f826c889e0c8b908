"""The `rtckern` command."""

import argparse
import os
import sys
from collections.abc import Sequence

from rtckern.cli import commands
from rtckern.config import VERSION
from rtckern.errors import Error

_DTYPE_HELP = "one dtype for all arrays, or a list like float16,2.0 with a number for a scalar"
_SHAPE_HELP = "one shape like 4096x1024 for all arrays, or one for each"


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        options.command(options)
        sys.stdout.flush()
    except Error as error:
        print(f"rtckern: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # the reader, such as head, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="rtckern", description="Array math on a GPU.")
    parser.add_argument("--version", action="version", version=f"rtckern {VERSION}")
    choices = parser.add_subparsers(required=True, metavar="COMMAND")

    info = choices.add_parser("info", help="what is installed, and what to do about what is not")
    info.set_defaults(command=commands.info)

    ops = choices.add_parser("ops", help="list the ops")
    ops.add_argument(
        "filter", nargs="?", default="", help="part of a name, a family or a description"
    )
    ops.set_defaults(command=commands.ops)

    source = choices.add_parser("source", help="print a kernel's CUDA source")
    _add_call_arguments(source)
    source.add_argument("--ptx", action="store_true", help="print the PTX instead")
    source.add_argument("--arch", help="for --ptx (default: sm_80)")
    source.set_defaults(command=commands.source)

    explain = choices.add_parser("explain", help="print a call's launches and the bytes they move")
    _add_call_arguments(explain)
    explain.set_defaults(command=commands.explain)

    profile = choices.add_parser("profile", help="run a call or a program, and time each step")
    _add_call_arguments(profile, "an op's name, expression text, or a program's .py file")
    profile.add_argument("arguments", nargs="*", metavar="ARG", help="the program's, after --")
    profile.set_defaults(command=commands.profile)

    precompile = choices.add_parser("precompile", help="fill the cache; needs no GPU")
    precompile.add_argument(
        "expressions", nargs="*", metavar="EXPR", help="ops' names, or expression text"
    )
    precompile.add_argument(
        "--all", action="store_true", help="every op, in each dtype that it takes"
    )
    precompile.add_argument("--dtype", nargs="+", action="extend", help=f"each is {_DTYPE_HELP}")
    precompile.add_argument(
        "--shape", nargs="+", action="append", help=f"{_SHAPE_HELP}; repeat it for another call"
    )
    precompile.add_argument("--arch", nargs="+", action="extend", help="default: sm_80")
    precompile.add_argument("--jobs", type=int, help="default: one a core")
    precompile.add_argument("--cache-dir", help="default: the usual cache folder")
    precompile.set_defaults(command=commands.precompile)

    cache = choices.add_parser("cache", help="inspect or clear the cache")
    cache.add_argument("action", choices=("info", "clear"))
    cache.set_defaults(command=commands.cache)
    return parser


def _add_call_arguments(
    command: argparse.ArgumentParser, what: str = "an op's name, or expression text"
) -> None:
    command.add_argument("expression", metavar="EXPR", help=what)
    command.add_argument(
        "--dtype", nargs="+", action="extend", help=f"{_DTYPE_HELP} (default: float32)"
    )
    command.add_argument(
        "--shape", nargs="+", action="extend", help=f"{_SHAPE_HELP} (default: 1024)"
    )
