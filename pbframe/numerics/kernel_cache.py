"""Keep compiled kernels on disk, where any fault costs only a compile.

numba numbers its files and lists them in an index, so two processes can pair one's entry with the other's code. Here a
file is named by what it was compiled for, and starts with a checksum.
"""

import pickle
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any
from uuid import uuid4

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.core.serialize import dumps


class _Files:
    """A file for each signature of one kernel."""

    def __init__(self, start: Path) -> None:
        self._start = start

    def _path(self, key: Any) -> Path:
        digest = sha256(repr((numba.__version__, key)).encode()).hexdigest()[:24]
        return self._start.with_name(f"{self._start.name}.{digest}.nbc")

    def load(self, key: Any) -> Any:
        with suppress(OSError):
            stored = self._path(key).read_bytes()
            if sha256(stored[32:]).digest() == stored[:32]:
                own_key, code = pickle.loads(stored[32:])
                return code if own_key == key else None
        return None

    def save(self, key: Any, code: Any) -> None:
        content, draft = dumps((key, code)), self._start.with_name(f"{uuid4().hex}.tmp")
        try:
            draft.write_bytes(sha256(content).digest() + content)
            draft.replace(self._path(key))
        finally:
            draft.unlink(missing_ok=True)


class KernelCache(FunctionCache):
    """Raises RuntimeError where no folder can be written to."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _Files(Path(self.cache_path, self._impl.filename_base))

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """numba would first import all that it needs to compile, which takes a sixth of a small run."""
        rtsys.initialize(target_context)
        return self._load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # a full or read-only disk
            super().save_overload(sig, data)
