"""The default test for independent samples, in slow and plain numpy, from docs/methods.md.

The numbered comments are that page's steps. Matrices are samples x genes. Only the smoother is pbframe's own.
"""

from functools import cache

import numpy as np
from scipy import optimize, stats

from pbframe.numerics.across_genes.trend import Smoother


def deviance(y, mean, alpha):
    with np.errstate(divide="ignore", invalid="ignore"):
        own = np.where(y > 0, y * np.log(y / mean), 0)
    return np.maximum(2 * (own - (y + 1 / alpha) * np.log((1 + alpha * y) / (1 + alpha * mean))), 0)


def fit_means(design, y, offset, alpha):
    mean = (y + y.mean(axis=0)) / 2
    for _ in range(30):
        weights, response = mean / (1 + alpha * mean), np.log(mean) - offset + (y - mean) / mean
        information = np.einsum("ip,ig,iq->gpq", design, weights, design)
        beta = np.linalg.solve(information, ((weights * response).T @ design)[:, :, None])[:, :, 0]
        mean = np.exp(offset + design @ beta.T)
    return mean


def hats(design, weights):
    """genes x samples x samples."""
    basis = np.linalg.qr(np.sqrt(weights).T[:, :, None] * design)[0]
    return basis @ basis.transpose(0, 2, 1)


def project(hat, values):
    return np.einsum("gij,jg->ig", hat, values)


def leverages(hat):
    return np.einsum("gii->ig", hat)


LOG_MEANS = np.arange(-6, 9, 0.25)


@cache
def residual_moments(alpha):
    y, mean = np.arange(150_000.0)[:, None], np.exp(LOG_MEANS)
    mass, squares = stats.nbinom.pmf(y, 1 / alpha, 1 / (1 + alpha * mean)), deviance(y, mean, alpha)
    first = (mass * np.sign(y - mean) * np.sqrt(squares)).sum(axis=0)
    return first, (mass * squares).sum(axis=0) - first**2


def centred(y, mean, alpha, tabulated):
    """1. Centred residuals and their variances. `tabulated` is each sample's dispersion for the moments."""
    first, variance = np.array(
        [
            [np.interp(np.log(row), LOG_MEANS, m) for m in residual_moments(a)]
            for row, a in zip(mean, tabulated, strict=True)
        ]
    ).transpose(1, 0, 2)
    root = np.sign(y - mean) * np.sqrt(deviance(y, mean, alpha))
    return (root - first) / np.sqrt(np.maximum(variance, 1)), np.minimum(variance, 1)


class Pilot:
    """2."""

    def __init__(self, design, y, offset):
        self.mean = fit_means(design, y, offset, 0.1)
        self.log_rate = np.log(self.mean) - offset
        residuals, self.small = centred(y, self.mean, 0.1, [0.1] * len(y))
        self.residuals = residuals * np.sqrt(1 / self.mean + 0.1)
        self.alpha = np.full(y.shape[1], 0.1)
        for _ in range(3):
            weights = 1 / (1 / self.mean + self.alpha)
            self.alpha = updated(
                self.alpha, *self.scores(weights, weights * self.residuals**2, 1 - design.shape[1] / len(y))
            )

    def scores(self, weights, squares, free):
        share = 1 - weights / self.mean
        return share * (np.minimum(squares, 9 * free) - free * self.small), share**2 * free * self.small


def updated(alpha, score, information):
    information = information.sum(axis=0)
    total = alpha * np.maximum(information + score.sum(axis=0), 0)
    return np.clip((total + 4 * np.median(total / information)) / (information + 4), 0.001, 10)


def offsets(design, groups, y):
    """3. `groups` has a column for each level of the design's one factor."""
    size = y.sum(axis=1)
    offset = np.log(y @ (1 / (1 + 0.1 * y.sum(axis=0) / size.sum() * np.median(size))) + 0.5)
    pilot = Pilot(design, y, offset[:, None])
    variance, shift = 1 / pilot.mean + pilot.alpha, np.zeros((len(y), 1))
    for _ in range(3):
        z = (pilot.residuals - shift) / np.sqrt(variance)
        clip = 1.5 * np.sqrt(np.maximum(np.mean(z**2, axis=1, keepdims=True), 1))
        shift[:, 0] += (z.clip(-clip, clip) / np.sqrt(variance)).sum(axis=1) / (
            ((abs(z) < clip) / variance).sum(axis=1) + 1
        )
    offset += shift[:, 0] - design @ np.linalg.lstsq(design, shift[:, 0])[0]
    for column, estimator in zip(groups.T, np.linalg.pinv(groups - groups.mean(axis=0)), strict=True):
        offset += column * mode(estimator @ pilot.log_rate, estimator**2 @ variance)
    return offset - np.mean(offset - np.log(size))


def mode(values, variances):
    centre = np.quantile(values, 0.5, weights=variances**-0.5, method="inverted_cdf")
    variances = variances + max(np.quantile(4 * (values - centre) ** 2 - variances, 0.25), 0)
    for _ in range(12):
        centre = np.average(values, weights=np.exp(-((values - centre) ** 2) / (2 * 0.8**2 * variances)) / variances)
    return centre


def sample_factors(design, groups, y, offset):
    """4. The factors k, and the effective number of genes."""
    pilot, log_k = Pilot(design, y, offset[:, None]), np.zeros(len(y))
    alpha, predictors = pilot.alpha, np.column_stack([np.ones(len(y)), groups, offset - offset.mean()])
    for turn in range(4):
        weights = 1 / (1 / pilot.mean + np.outer(np.exp(log_k), alpha))
        hat, z = hats(design, weights), pilot.residuals * np.sqrt(weights)
        z, free = z - project(hat, z), 1 - leverages(hat)
        if turn < 2:
            unit = z / np.linalg.norm(z, axis=0)
            unit *= np.sqrt(free.mean(axis=1) / (unit**2).sum(axis=1))[:, None]
            df = free.mean(axis=1).sum()
            genes = np.clip(df * (df - 1) / (np.sum((unit @ unit.T) ** 2) - df), 1, y.shape[1])
        score, information = pilot.scores(weights, z**2, free)
        alpha = updated(alpha, score, information)
        raw = log_k + np.log(np.clip(1 + score.sum(axis=1) / information.sum(axis=1), 1 / 4, 30))
        log_k = shrunk(raw, 2 / (genes * information.mean(axis=1) * free.mean(axis=1)), predictors)
        alpha, log_k = alpha * np.exp(log_k.mean()), np.clip(log_k - log_k.mean(), -np.log(30), np.log(30))
    return np.exp(log_k - log_k.mean()), genes


def shrunk(raw, error, predictors):
    ridge, own = np.diag([0] + [1 / 2] * (predictors.shape[1] - 1)), 0.1
    for _ in range(5):
        weights = 1 / (error + own)
        hat = predictors @ np.linalg.solve(predictors.T * weights @ predictors + ridge, predictors.T * weights)
        information = weights**2 * (1 - np.diag(hat))
        own = max((np.sum((weights * (raw - hat @ raw)) ** 2) - information @ error) / information.sum(), 0)
    return hat @ raw + (raw - hat @ raw) * own / (own + 4 * error)


def working_dispersion(design, y, offset, k):
    """5."""

    def minus_cox_reid(log_alpha):
        alpha = np.exp(log_alpha) * k[:, None]
        mean = fit_means(design, y, offset, alpha)
        information = np.einsum("ip,ig,iq->gpq", design, mean / (1 + alpha * mean), design)
        return (
            np.linalg.slogdet(information)[1].sum() / 2
            - stats.nbinom.logpmf(y, 1 / alpha, 1 / (1 + alpha * mean)).sum()
        )

    return np.exp(optimize.minimize_scalar(minus_cox_reid, bounds=(-8, np.log(4))).x)


def moderated(variance, df, floor, abundance):
    """7. For under 2,400 genes, which make one tier."""
    smooth, trend = Smoother(abundance), np.ones(len(df))
    for _ in range(3):
        trend *= smooth(np.minimum(variance / trend, 1 + 3 * np.sqrt(2 / df + 0.5)), df / (df + 10))
    trend = np.maximum(trend, floor / 2)
    share = np.clip(np.maximum(1 - floor / trend, (1 - floor) / 4), 0.01, 1)
    factors, prior_df = np.geomspace(1 / 8, 64, 10)[:, None], np.minimum(16 / share, 300)
    prior = trend * (1 - share + share * factors)
    likelihood = stats.f.pdf(variance / prior, df, prior_df) / prior
    start = np.exp(-((np.log(factors) + 0.3) ** 2) / 2)
    shares = start = start / start.sum()
    for turn in range(20):
        members = (shares * likelihood / (shares * likelihood).sum(axis=0)).sum(axis=1, keepdims=True)
        shares = shares * ((members + 5 * start) / (len(df) + 5) / shares) ** (2 if turn % 3 == 1 else 1)
    chance = shares * likelihood / (shares * likelihood).sum(axis=0)
    posterior = (prior_df * prior + df * variance) / (prior_df + df)
    mean_log = (chance * np.log(posterior)).sum(axis=0)
    total_df = np.maximum(1 / (1 / (prior_df + df) + np.log((chance * posterior).sum(axis=0)) - mean_log), df + 3)
    return np.maximum(np.exp(mean_log + 1 / (prior_df + df) - 1 / total_df), floor), total_df


def default_test(y, is_treated, ql_t):
    """Two groups. `ql_t(drop in deviance)` is the quasi-likelihood statistic, which only serves as a cap."""
    design, groups = np.column_stack([np.ones(len(y)), is_treated]), np.column_stack([1.0 - is_treated, is_treated])
    offset = offsets(design, groups, y)
    k, genes = sample_factors(design, groups, y, offset)
    offset = offset[:, None]
    abundance = np.log2(1e6 * ((y / np.exp(offset)).mean(axis=0) + 2 / np.exp(offset).mean()))
    working = working_dispersion(design, y[:, np.argsort(-abundance)[:100]], offset, k)
    alpha, tabulated = working * k[:, None], 1.5 ** np.round(np.log(working * k) / np.log(1.5))

    # 6. The full model's variance and skewness.
    mean = fit_means(design, y, offset, alpha)
    weights, (z, small) = mean / (1 + alpha * mean), centred(y, mean, alpha, tabulated)
    hat = hats(design, weights)
    z, free = z - project(hat, z), 1 - leverages(hat)
    df = (free * small).sum(axis=0)
    clip = 2 * np.sqrt(free * (z**2).sum(axis=0) / df)
    z = z.clip(-clip, clip) - project(hat, z.clip(-clip, clip))
    variance = (z**2).sum(axis=0) / df
    skewness = (z**3).sum(axis=0) / ((df + 20) * variance**1.5)
    scale, total_df = moderated(variance, df, 0.92 / (1 + working * y.mean(axis=0)), abundance)

    # 8. The null model's clipped residuals, regressed on the contrast.
    null_mean = fit_means(design[:, :1], y, offset, alpha)
    weights, (z, small) = null_mean / (1 + alpha * null_mean), centred(y, null_mean, alpha, tabulated)
    null_hat = hats(design[:, :1], weights)
    tested, z = hats(design, weights) - null_hat, z - project(null_hat, z)
    clip, leverage = 2 * np.sqrt((z**2).sum(axis=0) / small.sum(axis=0)), leverages(tested)
    others = (project(tested, z) - leverage * z) / (1 - leverage)
    z = z.clip(0.9 * np.minimum(others + clip / 4, 0) - clip, 0.9 * np.maximum(others - clip / 4, 0) + clip)
    explained = project(tested, z)
    squares = (explained**2).sum(axis=0)

    # 9. The statistic.
    leaning = (leverage * weights * k[:, None]).sum(axis=0) / (weights * k[:, None]).mean(axis=0)
    t = np.sqrt(squares / (leverage * small).sum(axis=0) / np.clip(1 + (scale - 1) * leaning, scale / 2, 4 * scale))
    root = np.cbrt(1 + np.maximum(skewness * (explained**3).sum(axis=0) / squares**1.5 * t / 2, -0.2))
    drop = (deviance(y, null_mean, alpha) - deviance(y, mean, alpha)).sum(axis=0)
    t = np.minimum(3 * t / (1 + root + root**2), 1.1 * ql_t(np.maximum(drop, 0)))
    contrast = np.linalg.pinv(design)[1]
    estimate = contrast @ (np.log(mean) - offset)
    t = np.sign(estimate) * np.where(estimate * (contrast @ (explained / np.sqrt(weights))) > 0, t, t / (1 + 2 * t))

    # 10. Degrees of freedom.
    shares, residual_df = contrast**2 * k / (contrast**2 @ k), len(y) - 2
    leaned_on = np.clip((1 - shares @ np.diag(design @ np.linalg.pinv(design))) / (shares @ shares), 1, residual_df)
    shared = (1 / leaned_on - 1 / residual_df + np.maximum(1 - residual_df / total_df, 0) ** 2 / residual_df) / genes
    p_value = 2 * stats.t.sf(abs(t), 1 / (1 / total_df + shared))

    # 11. Weighted adjustment.
    depth = np.exp(offset[:, 0])
    noise = 4 * contrast**2 @ (depth.sum() / depth) / abs(contrast).sum() ** 2 / y.sum(axis=0)
    gene_weights = 1 / (np.log(2) ** 2 / 4 + noise)
    weighted = p_value / (gene_weights / gene_weights.mean())
    ranks = stats.rankdata(weighted, "max")
    p_adj = np.clip([np.min((weighted * len(ranks) / ranks)[weighted >= one]) for one in weighted], p_value, 1)
    return {
        "offset": offset[:, 0],
        "weight": 1 / k,
        "log2_fc": estimate / np.log(2),
        "statistic": t,
        "p_value": p_value,
        "p_adj": p_adj,
    }
