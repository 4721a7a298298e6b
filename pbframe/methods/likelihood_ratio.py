"""`lrt`: the increase in deviance under the null model, against a chi-square."""

from pbframe.methods.negative_binomial import KnownDispersionMethod
from pbframe.methods.protocol import Description


class LikelihoodRatio(KnownDispersionMethod):
    """The likelihood-ratio test, at known dispersions."""

    def describe(self) -> Description:
        return Description(self.describe_glm(), "P-values came from the likelihood-ratio test.")
