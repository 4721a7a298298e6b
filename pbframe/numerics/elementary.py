"""exp, log and parts of the gamma function, without branches or libm calls, so that loops vectorise."""

import numpy as np

from pbframe.numerics.jit import inlined

DIGAMMA_SHIFT = 1.5
_LN2_HIGH, _LN2_LOW = 0.693147180369123816490, 1.90821492927058770002e-10
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits
_ROUNDER_BITS = int(np.float64(_ROUNDER).view(np.int64))
_SQRT_HALF_BITS = int(np.float64(0.5**0.5).view(np.int64))


@inlined
def exp(x: float) -> float:
    """Saturates beyond ±150, which keeps every product of means finite."""
    x = -150.0 if x < -150.0 else x
    x = 150.0 if x > 150.0 else x
    rounded = np.float64(x * 1.4426950408889634 + _ROUNDER)
    power = rounded - _ROUNDER
    r = x - power * _LN2_HIGH - power * _LN2_LOW
    s = r * r
    even = 1 / 2 + s * (1 / 24 + s * (1 / 720 + s * (1 / 40320 + s * (1 / 3628800 + s * (1 / 479001600)))))
    odd = 1 / 6 + s * (1 / 120 + s * (1 / 5040 + s * (1 / 362880 + s * (1 / 39916800))))
    scale = np.int64((rounded.view(np.int64) + 1023) << 52).view(np.float64)
    return (1.0 + (r + s * (even + r * odd))) * scale


@inlined
def log_near_one(x: float, excess: float) -> float:
    """log(x) for x > 0, given excess = x - 1 free of cancellation."""
    bits = np.float64(x).view(np.int64)
    power = (bits - _SQRT_HALF_BITS) >> 52
    mantissa = np.int64(bits - (power << 52)).view(np.float64)
    f = excess if power == 0 else mantissa - 1.0
    t = f / (2.0 + f)
    s = t * t
    q = s * s
    even = 2 / 3 + q * (2 / 7 + q * (2 / 11 + q * (2 / 15 + q * (2 / 19))))
    odd = 2 / 5 + q * (2 / 9 + q * (2 / 13 + q * (2 / 17)))
    exponent = np.int64(power + _ROUNDER_BITS).view(np.float64) - _ROUNDER
    return exponent * 0.6931471805599453 + t * (2.0 + s * (even + s * odd))


@inlined
def log(x: float) -> float:
    return log_near_one(x, x - 1.0)


@inlined
def stirling_remainder(z: float) -> float:
    """log Γ(z) - ((z - ½) log z - z + ½ log 2π)."""
    small = z < 8.0
    x = z if small else 8.0
    u = 1.0 / (z + 8.0 if small else z)
    s = u * u
    series = u * (1 / 12 - s * (1 / 360 - s * (1 / 1260 - s * (1 / 1680 - s * (1 / 1188 - s * (691 / 360360))))))
    rising = (x + 1) * (x + 2) * (x + 3) * (x + 4) * (x + 5) * (x + 6) * (x + 7)
    s4 = s * s * s * s
    recurrence = -(x + 0.5) * log(x * u) - log(rising * s4 / u) - 8.0
    return series + (recurrence if small else 0.0)


@inlined
def polygamma_parts(z: float) -> tuple[float, float]:
    """ψ(z) - log(z + DIGAMMA_SHIFT), and ψ'(z). Two steps of the recurrence leave a series that is good to 0.001."""
    over_all = 1.0 / (z * (z + 1.0) * (z + DIGAMMA_SHIFT))
    a, b, v = over_all * (z + 1.0) * (z + DIGAMMA_SHIFT), over_all * z * (z + DIGAMMA_SHIFT), over_all * z * (z + 1.0)
    s = v * v
    return s * (1 / 24 - s * (7 / 960)) - a - b, a * a + b * b + v * (1.0 - s * (1 / 12 - s * (7 / 240)))
