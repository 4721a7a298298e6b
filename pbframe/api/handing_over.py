"""A fit as an AnnData, and its results where scanpy looks for them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from pbframe.data.export import as_anndata
from pbframe.data.pseudobulk import Pseudobulk
from pbframe.design.hypotheses import Hypothesis
from pbframe.design.study import Study
from pbframe.errors import PbframeError, listing, unknown
from pbframe.fitting.columns import plain
from pbframe.fitting.stratum_fit import StratumFit
from pbframe.questions.expression import Expresser

_SCANPY_COLUMNS = {"scores": "statistic", "logfoldchanges": "log2_fc", "pvals": "p_value", "pvals_adj": "p_adj"}


def fit_as_anndata(study: Study, bulk: Pseudobulk, fits: Sequence[StratumFit], tables: dict[str, pl.DataFrame]) -> Any:
    """`tables` holds `samples`, `genes` and `results`."""
    sums = bulk.sums()
    data, genes = as_anndata(bulk._profiles, sums), np.arange(sums.genes.height)
    for name, adjust in {"log2_cpm": False, "log2_cpm_adjusted": True}.items():
        expresser, values = Expresser(study, sums, adjust), np.empty(sums.counts.shape, np.float32)
        for fit in fits:
            values[fit.stratum.rows] = expresser.log2_cpm(fit, genes)
        data.layers[name] = values
    if (fractions := expresser.fraction_detected(np.arange(data.n_obs), genes)) is not None:
        data.layers["fraction_detected"] = fractions.astype(np.float32)
    data.obs = _writable(tables["samples"]).set_axis(data.obs_names)
    if len(fits) == 1:
        data.var = _writable(tables["genes"].drop(*bulk.stratum_keys, bulk.feature)).set_axis(data.var_names)
    data.uns |= {name: _writable(tables[name]).rename(index=str) for name in ("genes", "results")}
    return data


def _writable(table: pl.DataFrame) -> Any:
    """In the types that an h5ad can hold, missing values included."""
    frame = plain(table).to_pandas()
    for column in table:
        if column.dtype in (pl.String, pl.Enum):
            frame[column.name] = frame[column.name].astype(object).astype("category")
        elif column.dtype == pl.Boolean and column.has_nulls():
            frame[column.name] = frame[column.name].astype("boolean")
    return frame


def annotate(study: Study, results: pl.DataFrame, genes: pl.DataFrame, data: Any, contrast: Any, key: str) -> None:
    """`genes` holds `gene` and any symbol."""
    if not hasattr(data, "uns") or not hasattr(data, "var_names"):
        raise PbframeError(f"annotate takes an AnnData, not {type(data).__name__}.")
    column, groups = _groups(study, contrast)
    known = pl.Series(list(data.var_names), dtype=pl.String).implode()
    names = max(genes, key=lambda naming: naming.is_in(known).sum())
    present = names.is_in(known).fill_null(False) & names.is_first_distinct()
    if not present.any():
        raise PbframeError(
            f"The AnnData has the genes {listing(data.var_names[:3])}, and the fit has "
            f"{listing(genes['gene'].head(3))}. Name them alike."
        )
    ranked = {}
    for name, place in groups.items():
        rows = results.slice(place * genes.height, genes.height).with_columns(names=names).filter(present)
        if rows["p_value"].count():
            ranked[name] = rows.sort("statistic", descending=True, nulls_last=True, maintain_order=True)

    def records(own: str, dtype: str) -> Any:
        return np.rec.fromarrays([rows[own].to_numpy() for rows in ranked.values()], [(name, dtype) for name in ranked])

    parameters = {"groupby": column, "reference": "rest", "method": "pbframe", "use_raw": False, "layer": None}
    data.uns[key] = {
        "params": {**parameters, "corr_method": "benjamini-hochberg"},
        "names": records("names", "O"),
        **{theirs: records(ours, "f8") for theirs, ours in _SCANPY_COLUMNS.items()},
    }


def _groups(study: Study, contrast: Any) -> tuple[str, dict[str, int]]:
    """The column that scanpy groups cells by; and for each of its levels, which block of the results is its own."""
    labels = [hypothesis.label for hypothesis in study.hypotheses]
    asked = getattr(contrast, "label", contrast)
    if asked is not None and asked not in labels:
        raise unknown("contrast", asked, labels, "this fit")
    chosen = range(len(labels)) if asked is None else [labels.index(asked)]
    if len(study.strata) > 1 and len(chosen) == 1:
        names = ("_".join(map(str, stratum.key.values())) for stratum in study.strata)
        return "_".join(study.table.stratum_keys), {
            name: place * len(labels) + chosen[0] for place, name in enumerate(names)
        }
    levels = {place: _level(study.hypotheses[place]) for place in chosen}
    if (
        len(study.strata) > 1
        or len({column for column, _ in levels.values()}) > 1
        or len(set(levels.values())) < len(levels)
    ):
        raise PbframeError(
            f"scanpy holds one list of genes for each group. Choose one with contrast=: {listing(labels)}."
        )
    return levels[chosen[0]][0], {level: place for place, (_, level) in levels.items()}


def _level(hypothesis: Hypothesis) -> tuple[str, str]:
    """The variable that it compares, and the level that is higher where the estimate is positive."""
    first, *others = hypothesis.patterns or [{}]
    compared = next((name for name in first if any(other.get(name) != first[name] for other in others)), None)
    return ("contrast", hypothesis.label) if compared is None or hypothesis.joint else (compared, str(first[compared]))
