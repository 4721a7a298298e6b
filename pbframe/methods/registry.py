"""The tests that a spec can name, and the choice of one method for a stratum."""

from importlib import import_module
from typing import Any, NamedTuple


class Entry(NamedTuple):
    """Classes are named as `module.Class`, and imported on use, so that checking a design loads no kernels."""

    method: str
    with_random_terms: str | None = None  # the class that takes its place in a mixed model
    takes_dispersion: bool = False  # whether the spec's `dispersion` applies
    weighs_samples: bool = False  # whether it is given a prior weight for each sample


TESTS = {
    "robust_ql": Entry("robust_ql.RobustQuasiLikelihood", with_random_terms="mixed.MixedRobust", weighs_samples=True),
    "ql": Entry("quasi_likelihood.QuasiLikelihood", with_random_terms="mixed.MixedLikelihoodRatio"),
    "lrt": Entry("likelihood_ratio.LikelihoodRatio", takes_dispersion=True),
    "wald": Entry("wald.Wald", with_random_terms="mixed.MixedWald", takes_dispersion=True),
    "voom": Entry("voom.Voom"),
}


def method_class(test: str, mixed: bool) -> Any:
    """A subclass of `protocol.Method`."""
    entry = TESTS[test]
    module, name = (entry.with_random_terms or "" if mixed else entry.method).split(".")
    return getattr(import_module(f"pbframe.methods.{module}"), name)
