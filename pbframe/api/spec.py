"""The design spec: what to fit and test, and the calls that apply it to data."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, fields
from html import escape
from typing import TYPE_CHECKING, Any, Self

from pbframe.design.language.spec_toml import read_design
from pbframe.design.settings import Settings
from pbframe.errors import PbframeError, listing, unknown
from pbframe.methods.registry import TESTS
from pbframe.threads import threads_of, using

if TYPE_CHECKING:
    from pbframe.api.check import Check
    from pbframe.api.fit import Fit


@dataclass(frozen=True, repr=False)
class DesignSpec(Settings):
    """A model and the contrasts to test in it. It holds no data, and cannot be changed.

    Setting a field that has no effect beside the others is an error.

    Args:
        formula: What explains expression, such as `"~ age + condition"` or `"~ condition + (1 | donor)"`.
        contrast: What to test: one contrast, a list for a joint test, or a dict of named ones. Each may be given as
            text.
        offset: A column on the natural-log scale, or an expression such as `"log(n_cells)"`. It replaces the log of the
            normalised library size.
        unit: The column that names the independent biological replicates. By default it is a repeating column of the
            formula with a name like `donor`, or else the sample.
        min_units: The fewest units that a compared group needs. `1` allows one patient against several controls.
        normalize: `"robust"`, `"tmm"`, `"median_ratio"`, `"upper_quartile"` or `"library_size"`.
        min_count: `"auto"` tests each gene with six counts, from two samples. A number gives edgeR's filter, and `0`
            keeps every gene that has a count.
        hidden: How many unrecorded factors to estimate and adjust for, or `"auto"`.
        test: `"robust_ql"`, which resists outliers; or `"ql"` and `"lrt"` as in edgeR, `"wald"` as in DESeq2, or
            `"voom"`.
        dispersion: For `lrt` and `wald`: `"shrunk"`, `"cox_reid"`, `"mle"`, `"moments"`, `"poisson"`, or a number.
        alternative: `"two-sided"`, `"greater"` or `"less"`. Not with a joint test.
        min_log2_fc: Test whether the change exceeds this, and not zero. Not with a joint test.
    """

    def __post_init__(self) -> None:
        if not isinstance(self.test, str) or self.test not in TESTS:
            raise unknown("test", self.test, TESTS)
        super().__post_init__()
        is_mixed_test = TESTS[self.test].with_random_terms and self.dispersion in ("shrunk", "cox_reid", "mle")
        if self.model.random_terms and not is_mixed_test:
            tests = listing(f'"{name}"' for name, entry in TESTS.items() if entry.with_random_terms)
            raise PbframeError(
                f'A random term takes the tests {tests}, and with "wald" the dispersions "shrunk", "cox_reid" '
                'and "mle". Choose one of those.'
            )

    def unused_fields(self) -> dict[str, str]:
        unused = super().unused_fields()
        if not TESTS[self.test].takes_dispersion:
            others = " and ".join(f'"{name}"' for name, entry in TESTS.items() if entry.takes_dispersion)
            unused["dispersion"] = f'test="{self.test}" estimates its own; it applies to {others}'
        return unused

    def check(self, data: Any, samples: Any = None, **reading: Any) -> "Check":
        """Say what can be tested, from the metadata alone, and raise if nothing can. Takes the same data as `fit`."""
        from pbframe.api.check import Check, as_data

        return Check.of(self, as_data(data, samples, reading))

    def fit(self, data: Any, samples: Any = None, *, executor: Executor | None = None, **reading: Any) -> "Fit[Self]":
        """Check the design, then fit and test every gene in every stratum.

        Args:
            data: A `Pseudobulk`, the result of `Cells.per_cell`, or counts that `read_pseudobulk` takes.
            samples: The sample table of such counts.
            executor: Any `concurrent.futures.Executor`, such as Dask's. By default pbframe's own threads do the work.
            reading: Further arguments of `read_pseudobulk`, so that `frame.pipe(spec.fit, sample="donor")` works.
        """
        from pbframe.api.cell_fits import fit_of
        from pbframe.api.check import as_data

        if not isinstance(executor, Executor | None):
            raise PbframeError("executor must be a concurrent.futures.Executor. With Dask, pass client.get_executor().")
        with using(threads_of(executor)):
            return fit_of(self, as_data(data, samples, reading), executor)

    @classmethod
    def from_toml(cls, text: str) -> Self:
        """Read the `[design]` table of a spec file's text."""
        return cls(**read_design(text, [field.name for field in fields(cls)]))

    def _arguments(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {**values, "contrast": dict(self.contrast)} if isinstance(self.contrast, Mapping) else values

    def __hash__(self) -> int:
        return hash((self.formula, self.test))

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (self._arguments(),)

    def __repr__(self) -> str:
        defaults = {field.name: field.default for field in fields(self)}
        changed = [
            f"{name}={value!r}"
            for name, value in self._arguments().items()
            if name != "formula" and value != defaults[name]
        ]
        return f"DesignSpec({self.formula!r}, {', '.join(changed)})"

    def _repr_html_(self) -> str:
        rows = (
            f"<tr><th>{name}</th><td><code>{escape(str(value))}</code></td></tr>"
            for name, value in self.to_dict().items()
        )
        return f"<table><caption>DesignSpec</caption>{''.join(rows)}</table>"


def _rebuild(values: dict[str, Any]) -> DesignSpec:
    return DesignSpec(**values)
