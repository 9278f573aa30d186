"""Runs the long checks of `protect` for one framework, and reports them."""

import argparse
from collections.abc import Callable, Iterable, Mapping

from benches import report

#: Gives a table, and whether all in it is within the contract.
Check = Callable[[], tuple[str, bool]]


def run(checks: Mapping[str, Check], page: str, parts: Iterable[str], *, write: bool) -> int:
    """Prints the tables, and returns 1 if anything is outside the contract."""
    failures = 0
    for name in parts:
        text, holds = checks[name]()
        print(text, end="\n\n", flush=True)
        failures += not holds
        if write:
            report.replace_section(page, name, text)
    return int(failures > 0)


def from_command_line(main: Callable[..., int], names: Iterable[str], about: str | None) -> int:
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("--parts", nargs="+", choices=list(names), default=list(names))
    parser.add_argument("--write", action="store_true", help="put the results in docs/")
    arguments = parser.parse_args()
    return main(tuple(arguments.parts), write=arguments.write)
