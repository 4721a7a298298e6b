"""The `pbframe` command. Each subcommand imports what it needs, so that `--help` stays quick."""

import argparse
import gc
import io
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

from pbframe.errors import PbframeError
from pbframe.progress import on_terminal
from pbframe.threads import OTHER_VARIABLES, OWN_VARIABLE, Threads, default_thread_count, using
from pbframe.version import __version__

USER_ERROR, CLOSED_PIPE, _SIGNALLED = 2, 141, 128
OBJECTS_BETWEEN_COLLECTIONS = 2_000_000
_READING_KEYS = ("encoding", "decimal", "sheet", "samples_sheet", "layout", "fractional", "transcripts")


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        with _on_signals(_stop_at_once), _own_process(options.threads) if arguments is None else nullcontext():
            print(_outcome(options), flush=True)
    except PbframeError as error:
        print(f"pbframe: error: {error}", file=sys.stderr)
        return USER_ERROR
    except KeyboardInterrupt:
        return _SIGNALLED + signal.SIGINT
    except BrokenPipeError:
        # Python would report the closed pipe again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return CLOSED_PIPE
    return 0


def _outcome(options: argparse.Namespace) -> str:
    with using(Threads(options.threads)):
        return options.command(options)


@contextmanager
def _own_process(threads: int | None) -> Iterator[None]:
    """Settings that only the command may make, since they hold for the whole process."""
    # These libraries size their pools as they load.
    count = str(threads or default_thread_count())
    os.environ |= {"OMP_NUM_THREADS": count, "OPENBLAS_NUM_THREADS": "1"}
    os.environ["POLARS_MAX_THREADS"] = count if threads else os.environ.get("POLARS_MAX_THREADS", count)
    # Imports make many objects and little garbage. Searching those, now and at exit, takes a quarter of a small run.
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.freeze()


@contextmanager
def _on_signals(handler: Callable[[int, object], None]) -> Iterator[None]:
    previous = {number: signal.signal(number, handler) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)


def _stop_at_once(number: int, _: object) -> None:
    """An exception would be lost inside the compiler, or wait for threads. Nothing is written yet."""
    if on_terminal():
        os.write(2, b"\x1b[?25h\n")  # a progress bar hides the cursor
    os._exit(_SIGNALLED + number)


def _unwind(number: int, _: object) -> None:
    """So that unfinished output is removed."""
    sys.exit(_SIGNALLED + number)


def _run(options: argparse.Namespace) -> str:
    from pbframe.specfile.run import run_to_folder

    folder = options.out or Path(f"{options.spec.stem}_results")
    fit = run_to_folder(options.spec, folder, options.format, options.scheduler, lambda: _on_signals(_unwind))
    return f"{fit!r}\n\nWrote results.{options.format}, the other tables and report.html to {folder}"


def _check(options: argparse.Namespace) -> str:
    from pbframe.specfile.run import check

    return repr(check(options.spec))


def _report(options: argparse.Namespace) -> str:
    from pbframe.specfile.run import report_again

    return f"Wrote {report_again(options.folder, options.out)}"


def _export(options: argparse.Namespace) -> str:
    from pbframe.specfile.run import export_counts

    export_counts(options.source, options.file)
    return f"Wrote the summed counts to {options.file}, with their sample table in it or beside it."


def _init(options: argparse.Namespace) -> str:
    from pbframe.specfile.template import starter_spec

    return starter_spec(options.data, options.metadata, **{key: getattr(options, key) for key in _READING_KEYS})


def _thread_count(text: str) -> int:
    if not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is no number of threads. Give a whole number, such as 4.")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="pbframe",
        description="Pseudobulk differential expression for single-cell RNA-seq.",
        epilog="To begin: pbframe init DATA > spec.toml, edit the spec, then pbframe run spec.toml",
    )
    parser.add_argument("--version", action="version", version=f"pbframe {__version__}")
    parser.set_defaults(threads=None)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def add(name: str, command: object, purpose: str) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        subparser.set_defaults(command=command)
        return subparser

    run = add("run", _run, "Fit a spec file, and write its tables and report.")
    check = add("check", _check, "Check a spec file's design from the metadata alone.")
    init = add("init", _init, "Print a commented spec for a data file.")
    report = add("report", _report, "Write the report of a stored fit again.")
    report.add_argument("folder", metavar="FOLDER", type=Path, help="the output folder of a run")
    report.add_argument("--out", metavar="FILE", type=Path, help="default: report.html in that folder")
    export = add("export", _export, "Write the summed counts and their sample table, for another tool.")
    export.add_argument("source", metavar="SOURCE", type=Path, help="a spec file, or the output folder of a run")
    export.add_argument("file", metavar="FILE", type=Path, help="such as counts.csv, which gets counts.samples.csv")
    for subparser in (run, check):
        subparser.add_argument("spec", metavar="SPEC", type=Path, help="a TOML spec file")
    run.add_argument("--out", metavar="DIR", type=Path, help="the output folder (default: <spec name>_results)")
    run.add_argument("--format", choices=("parquet", "xlsx", "csv"), default="parquet", help="default: parquet")
    run.add_argument("--scheduler", metavar="ADDRESS", help="a Dask scheduler whose workers do the work")
    for subparser in (run, report):
        default = f"default: {', '.join([OWN_VARIABLE, *OTHER_VARIABLES])}, or else every CPU that may be used"
        subparser.add_argument("--threads", metavar="N", type=_thread_count, help=f"how many to use ({default})")
    init.add_argument("data", metavar="DATA", type=Path, help="cell-level or sample-level counts")
    init.add_argument("metadata", metavar="METADATA", type=Path, nargs="?", help="a table of its cells or samples")
    init.add_argument("--encoding", metavar="NAME", help="that of text files, if not UTF-8")
    init.add_argument("--decimal", metavar="MARK", help="'.' or ',', where a text file does not show which")
    init.add_argument("--sheet", metavar="NAME", help="a workbook's sheet of sample-level counts, or of cell metadata")
    init.add_argument("--samples-sheet", metavar="NAME", help="a workbook's sheet of samples")
    init.add_argument(
        "--layout", metavar="NAME", help="genes_in_rows, samples_in_rows or long, for sample-level counts"
    )
    init.add_argument(
        "--transcripts", metavar="FILE", type=Path, help="the gene of each transcript, for salmon and others"
    )
    init.add_argument("--fractional", action="store_const", const=True, help="accept estimated counts")
    return parser
