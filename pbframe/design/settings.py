"""What to fit and test, apart from any data: the fields of a `DesignSpec`, and their checks."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, fields
from math import log
from numbers import Integral, Real
from types import MappingProxyType
from typing import Any, Literal, cast, get_args

from pbframe.design.language.contrast_text import as_contrasts
from pbframe.design.language.contrasts import JointTest, Markers
from pbframe.design.language.formula import Formula, parse_formula, variables_of
from pbframe.design.language.spec_toml import SPEC_VERSION
from pbframe.design.language.syntax import LARGEST_NUMBER
from pbframe.errors import PbframeError, unknown

FDR = 0.05  # wherever pbframe itself counts discoveries
# For min_count="auto". With fewer counts in all, even the most lopsided split between equal groups has p > 0.05.
LEAST_TOTAL = 6

Normalize = Literal["robust", "tmm", "median_ratio", "upper_quartile", "library_size"]
Estimator = Literal["shrunk", "cox_reid", "mle", "moments", "poisson"]
Alternative = Literal["two-sided", "greater", "less"]

_EXAMPLES = {"formula": "~ batch + condition", "offset": "log(library_size)", "unit": "donor", "test": "ql"}


@dataclass(frozen=True, repr=False)
class Settings:
    """The fields of `DesignSpec`, which describes them and adds the checks that depend on which tests exist."""

    formula: str
    _: KW_ONLY
    contrast: Any
    offset: str | None = None
    unit: str | None = None
    min_units: int = 2
    normalize: Normalize = "robust"
    min_count: Literal["auto"] | float = "auto"
    hidden: Literal["auto"] | int = 0
    test: str = "robust_ql"
    dispersion: Estimator | float = "shrunk"  # for `lrt` and `wald`; the other tests estimate their own
    alternative: Alternative = "two-sided"
    min_log2_fc: float = 0

    def __post_init__(self) -> None:
        contrast = as_contrasts(self.contrast)
        object.__setattr__(self, "contrast", MappingProxyType(contrast) if isinstance(contrast, dict) else contrast)
        _check_values(self)
        defaults = {field.name: field.default for field in fields(self)}
        for name, reason in self.unused_fields().items():
            if getattr(self, name) != defaults[name]:
                raise PbframeError(f"{name}={getattr(self, name)!r} has no effect here: {reason}. Remove it.")
        for term in self.model.random_terms:
            if () in term.terms and any(variables_of(fixed) == term.groups for fixed in self.model.terms):
                raise PbframeError(f"{term.name} is both a fixed term and a random intercept. Keep one of the two.")

    @property
    def model(self) -> Formula:
        """The parsed formula."""
        return parse_formula(self.formula)

    @property
    def threshold(self) -> float:
        """`min_log2_fc` on the natural log scale, on which models are fitted."""
        return self.min_log2_fc * log(2)

    @property
    def needs_residuals(self) -> bool:
        """Whether the variance must be estimated: always, but for exploration at a dispersion that is given."""
        return self.min_units > 1 or (isinstance(self.dispersion, str) and self.dispersion != "poisson")

    def unused_fields(self) -> dict[str, str]:
        """The fields that have no effect beside the others, and why."""
        unused = {}
        if self.offset is not None:
            unused["normalize"] = "an offset is used as given"
        contrasts = self.contrast.values() if isinstance(self.contrast, Mapping) else [self.contrast]
        if any(isinstance(contrast, JointTest) for contrast in contrasts):
            unused["alternative"] = unused["min_log2_fc"] = "a joint test has no direction or fold change"
        elif any(isinstance(contrast, Markers) for contrast in contrasts):
            unused["alternative"] = "a marker is always higher"
        return unused

    def to_dict(self) -> dict[str, Any]:
        """Every field that applies, as a spec file's `[design]` holds it."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        named = isinstance(self.contrast, Mapping)
        values["contrast"] = {name: str(one) for name, one in self.contrast.items()} if named else str(self.contrast)
        unused = self.unused_fields()
        return {name: value for name, value in values.items() if value is not None and name not in unused}

    def to_toml(self) -> str:
        """The text of a spec file that holds only this design."""
        import tomli_w

        return tomli_w.dumps({"version": SPEC_VERSION, "design": self.to_dict()})


def _check_values(settings: Settings) -> None:
    for name, example in _EXAMPLES.items():
        value = getattr(settings, name)
        optional = value is None and name in ("offset", "unit")
        if not (optional or (isinstance(value, str) and value.strip())):
            raise PbframeError(f"{name} must be text, such as {example!r}, not {str(value)[:80]!r}.")
    choices = {"normalize": Normalize, "alternative": Alternative}
    numbers = ["min_log2_fc"] if settings.min_count == "auto" else ["min_count", "min_log2_fc"]
    if isinstance(settings.dispersion, str):
        choices["dispersion"] = Estimator
    else:
        numbers.append("dispersion")
    for name, allowed in choices.items():
        if getattr(settings, name) not in get_args(allowed):
            raise unknown(name, getattr(settings, name), get_args(allowed))
    for name in numbers:
        value = getattr(settings, name)
        if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= cast(float, value) < LARGEST_NUMBER:
            or_auto = ' or "auto"' if name == "min_count" else ""
            raise PbframeError(f"{name} must be a finite number of at least 0{or_auto}, not {value!r}.")
        object.__setattr__(settings, name, value if isinstance(value, int) else float(value))
    for name, least in {"min_units": 1}.items() if settings.hidden == "auto" else {"min_units": 1, "hidden": 0}.items():
        value, or_auto = getattr(settings, name), ' or "auto"' if name == "hidden" else ""
        if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
            raise PbframeError(f"{name} must be a whole number of at least {least}{or_auto}, not {value!r}.")
        object.__setattr__(settings, name, int(value))
    if settings.min_log2_fc > 30:
        raise PbframeError(f"min_log2_fc is on the log2 scale, so {settings.min_log2_fc} is too large. Twofold is 1.")
