"""Tell a file's format from its first bytes, since names mislead."""

from pathlib import Path

from pbframe.io.files import reading

_SIGNATURES = {
    b"\x89HDF\r\n\x1a\n": "hdf5",
    b"PAR1": "parquet",
    b"ARROW1\0": "feather",
    b"PK\x03\x04": "zip",
    b"\xd0\xcf\x11\xe0": "xls",
    b"\x1f\x8b": "gzip",
    b"\xfd7zXZ": "xz",
    **{b"BZh%d1AY" % level: "bzip2" for level in range(1, 10)},
    b"\x28\xb5\x2f\xfd": "zstd",
}


def format_of(path: Path) -> str | None:
    """None for a folder, for text, and for all that is not listed."""
    with reading(path):
        if not path.is_file():
            return None
        with path.open("rb") as file:
            start = file.read(8)
    return next((name for signature, name in _SIGNATURES.items() if start.startswith(signature)), None)
