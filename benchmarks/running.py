"""What every benchmark shares: its command line, the peers' interpreter, timing and printing."""

import argparse
import pickle
import subprocess
import sys
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

PEERS = Path(__file__).with_name("peers.py")
options = argparse.Namespace(data=None, peers=None, seed=0)


def main(*parts: Callable[[], None]) -> None:
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(by_name)}; by default all")
    parser.add_argument("--data", type=Path, help="the folder of public data that docs/benchmarks.md describes")
    parser.add_argument("--peers", help="the Python of a venv that has the peers")
    parser.add_argument("--seed", type=int, default=0)
    parser.parse_intermixed_args(namespace=options)
    if unknown := set(options.parts) - set(by_name):
        parser.error(f"there is no part {unknown.pop()}")
    for name in options.parts or by_name:
        print(f"## {name}\n", flush=True)
        by_name[name]()


def required(option: str) -> Any:
    return getattr(options, option) or sys.exit(f"This part needs --{option}. See docs/benchmarks.md.")


@cache
def _peers() -> subprocess.Popen:
    return subprocess.Popen([required("peers"), "-W", "ignore", PEERS], stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def peer(function: str, *arguments: object) -> Any:
    """Call a function of peers.py in the peers' interpreter."""
    pickle.dump((function, arguments), _peers().stdin)
    _peers().stdin.flush()
    return pickle.load(_peers().stdout)


def output(*command: object, **more: Any) -> str:
    return subprocess.run([*map(str, command)], check=True, capture_output=True, text=True, **more).stdout


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def best(work: Callable[[], object], warm: bool = False) -> float:
    """The best of at least three runs and two seconds, or one run where it is long. An unrecorded one comes first."""
    if not warm:
        work()
    times = [seconds(work)]
    while (len(times) < 3 or sum(times) < 2) and times[-1] < 15:
        times.append(seconds(work))
    return min(times)


def show(rows: list[dict[str, object]]) -> None:
    """Print a Markdown table."""

    def text(value: object) -> str:
        if isinstance(value, float):
            return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
        return "" if value is None else str(value).replace("|", "\\|")

    names = list(dict.fromkeys(name for row in rows for name in row))
    cells = [[text(row.get(name)) for name in names] for row in rows]
    print(*(f"| {' | '.join(line)} |" for line in (names, ["---"] * len(names), *cells)), "", sep="\n", flush=True)
