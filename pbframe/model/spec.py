"""The design spec: what to fit and test, apart from any data."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import KW_ONLY, dataclass, fields
from html import escape
from numbers import Real
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, cast, get_args

from pbframe.design.contrast_text import as_contrasts
from pbframe.design.contrasts import Contrast, JointTest
from pbframe.design.formula import Formula, parse_formula
from pbframe.design.syntax import LARGEST_NUMBER
from pbframe.errors import PbframeError, unknown
from pbframe.model.spec_toml import SPEC_VERSION, read_design

if TYPE_CHECKING:
    from pbframe.model.check import Check
    from pbframe.model.fit import Fit

Normalize = Literal["tmm", "median_ratio", "upper_quartile", "library_size"]
Test = Literal["robust_ql", "ql", "lrt", "wald", "voom"]
Estimator = Literal["shrunk", "cox_reid", "mle", "moments", "poisson"]
Alternative = Literal["two-sided", "greater", "less"]

_TESTS_WITH_DISPERSION = ("lrt", "wald")


@dataclass(frozen=True, repr=False)
class DesignSpec:
    """A model and the contrasts to test in it. docs/python.md describes each field."""

    formula: str
    _: KW_ONLY
    contrast: Any
    offset: str | None = None
    unit: str | None = None
    normalize: Normalize = "tmm"
    min_count: float = 10
    test: Test = "robust_ql"
    dispersion: Estimator | float = "shrunk"
    alternative: Alternative = "two-sided"
    min_log2_fc: float = 0

    def __post_init__(self) -> None:
        contrast = as_contrasts(self.contrast)
        object.__setattr__(self, "contrast", MappingProxyType(contrast) if isinstance(contrast, dict) else contrast)
        _check_values(self)
        _check_combination(self)

    @property
    def model(self) -> Formula:
        return parse_formula(self.formula)

    def check(self, data: Any, samples: Any = None, **reading: Any) -> "Check":
        """Examine the design from metadata alone. Raises if nothing at all can be tested."""
        from pbframe.model.check import Check
        from pbframe.model.plan import Plan, as_pseudobulk

        return Check(Plan.of(self, as_pseudobulk(data, samples, reading)))

    def fit(self, data: Any, samples: Any = None, *, executor: Executor | None = None, **reading: Any) -> "Fit":
        """Check the design, then fit and test every gene in every stratum."""
        from pbframe.model.fit import Fit

        if not isinstance(executor, Executor | None):
            raise PbframeError("executor must be a concurrent.futures.Executor. With Dask, pass client.get_executor().")
        return Fit.of(self.check(data, samples, **reading), executor)

    def to_dict(self) -> dict[str, Any]:
        """Every field that applies, as a spec file's `[design]` holds it."""
        values = self._arguments()
        named = isinstance(self.contrast, Mapping)
        values["contrast"] = {name: str(one) for name, one in self.contrast.items()} if named else str(self.contrast)
        unused = _unused_fields(self)
        return {name: value for name, value in values.items() if value is not None and name not in unused}

    def to_toml(self) -> str:
        import tomli_w

        return tomli_w.dumps({"version": SPEC_VERSION, "design": self.to_dict()})

    @classmethod
    def from_toml(cls, text: str) -> "DesignSpec":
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
        changed = [
            f"{name}={value!r}"
            for name, value in self._arguments().items()
            if name != "formula" and value != _DEFAULTS[name]
        ]
        return f"DesignSpec({self.formula!r}, {', '.join(changed)})"

    def _repr_html_(self) -> str:
        rows = (
            f"<tr><th>{name}</th><td><code>{escape(str(value))}</code></td></tr>"
            for name, value in self.to_dict().items()
        )
        return f"<table><caption>DesignSpec</caption>{''.join(rows)}</table>"


_DEFAULTS = {field.name: field.default for field in fields(DesignSpec)}


def _rebuild(values: dict[str, Any]) -> DesignSpec:
    return DesignSpec(**values)


def _check_values(spec: DesignSpec) -> None:
    for name in ("formula", "offset", "unit"):
        value = getattr(spec, name)
        if not (isinstance(value, str) and value.strip()) and (value is not None or name == "formula"):
            raise PbframeError(f"{name} must be text, such as {_EXAMPLES[name]!r}, not {str(value)[:80]!r}.")
    choices = {"normalize": Normalize, "test": Test, "alternative": Alternative}
    numbers = ["min_count", "min_log2_fc"]
    if isinstance(spec.dispersion, str):
        choices["dispersion"] = Estimator
    else:
        numbers.append("dispersion")
    for name, allowed in choices.items():
        if getattr(spec, name) not in get_args(allowed):
            raise unknown(name, getattr(spec, name), get_args(allowed))
    for name in numbers:
        value = getattr(spec, name)
        if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= cast(float, value) < LARGEST_NUMBER:
            raise PbframeError(f"{name} must be a finite number of at least 0, not {value!r}.")
        object.__setattr__(spec, name, value if isinstance(value, int) else float(value))
    if spec.min_log2_fc > 30:
        raise PbframeError(f"min_log2_fc is on the log2 scale, so {spec.min_log2_fc} is too large. Twofold is 1.")


_EXAMPLES = {"formula": "~ batch + condition", "offset": "log(library_size)", "unit": "donor"}


def _unused_fields(spec: DesignSpec) -> dict[str, str]:
    """The fields that have no effect beside the others, and why."""
    unused = {}
    if spec.offset is not None:
        unused["normalize"] = "an offset is used as given"
    if spec.test not in _TESTS_WITH_DISPERSION:
        unused["dispersion"] = f'test="{spec.test}" estimates its own; it applies to "lrt" and "wald"'
    contrasts: list[Contrast] = list(spec.contrast.values()) if isinstance(spec.contrast, Mapping) else [spec.contrast]
    if any(isinstance(contrast, JointTest) for contrast in contrasts):
        unused["alternative"] = unused["min_log2_fc"] = "a joint test has no direction or fold change"
    return unused


def _check_combination(spec: DesignSpec) -> None:
    for name, reason in _unused_fields(spec).items():
        if getattr(spec, name) != _DEFAULTS[name]:
            raise PbframeError(f"{name}={getattr(spec, name)!r} has no effect here: {reason}. Remove it.")
    if spec.model.group is None:
        return
    if spec.test in ("lrt", "voom") or spec.dispersion not in ("shrunk", "cox_reid", "mle"):
        raise PbframeError(
            'A random intercept takes the tests "robust_ql", "ql" and "wald", and with "wald" the dispersions '
            '"shrunk", "cox_reid" and "mle". Choose one of those.'
        )
    if spec.model.group in spec.model.variables:
        raise PbframeError(f"{spec.model.group} is both a fixed term and the random intercept. Keep one of the two.")
