"""The matrices that one file or object offers, and the source of counts that one of them makes."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import polars as pl

from pbframe.errors import PbframeError, listing, unknown
from pbframe.io.blocks import Source
from pbframe.io.counts import are_counts
from pbframe.io.files import reading
from pbframe.io.frames import free_name, tidy
from pbframe.io.gene_names import gene_table
from pbframe.io.matrices.elements import Frame
from pbframe.io.matrices.sparse_dense import Compressed, Deferred, Dense

AnyMatrix = Compressed | Deferred | Dense


@dataclass(frozen=True)
class Layer:
    """How to open one matrix, and the tables of its rows and columns."""

    matrix: Callable[[], AnyMatrix]
    cells: Callable[[], Frame]
    genes: Callable[[], Frame]


@dataclass(frozen=True)
class Layers:
    """Layers by the name that `layer=` takes."""

    label: str
    by_name: Mapping[str, Layer]
    default: str = "X"
    paths: tuple[Path, ...] = ()

    def holding_counts(self) -> list[str]:
        """Judged by the first values of each."""
        found = []
        for name, layer in self.by_name.items():
            with suppress(PbframeError), reading(self.label):  # its fault is told if it is chosen
                found += [name] if are_counts(layer.matrix().sample()).all() else []
        return found

    def remedy(self, tried: str) -> str:
        others = [name for name in self.holding_counts() if name != tried]
        if not others:
            return "No other layer holds counts."
        return f'These layers seem to hold counts: {listing(others)}. Try layer="{others[0]}".'

    def source(self, name: str | None) -> Source:
        if not self.by_name:
            raise PbframeError(f"{self.label} holds no matrix: it has no X, raw or layers. Save it with its counts.")
        name = name or self.default
        if name not in self.by_name:
            raise unknown("layer", name, self.by_name, self.label)
        layer = self.by_name[name]
        obs, var, matrix = layer.cells(), layer.genes(), layer.matrix()
        if matrix.shape != (len(obs.names), len(var.names)):
            raise ValueError(
                f"{name} has the shape {matrix.shape}, for {len(obs.names)} cells and {len(var.names)} genes"
            )
        cells, barcode = _cell_table(obs)
        genes = gene_table(var.names, pl.DataFrame([tidy(column) for column in var.columns]))
        label = self.label if name == self.default else f"layer {name!r} of {self.label}"
        paths, notices = tuple(dict.fromkeys([*self.paths, *matrix.paths])), (*obs.notices, *var.notices)
        return Source(label, cells, barcode, genes, matrix, paths, notices, remedy=partial(self.remedy, name))


def _cell_table(obs: Frame) -> tuple[pl.DataFrame, str]:
    """The index is `barcode`, unless a column has that name. A named index also keeps its own."""
    index, taken = obs.names, obs.columns.columns
    barcode = free_name("obs_name", taken) if "barcode" in taken else "barcode"
    names = dict.fromkeys([barcode] if index.name in ("_index", "index", *taken) else [barcode, index.name])
    return pl.DataFrame([*(index.alias(name) for name in names), *map(tidy, obs.columns)]), barcode
