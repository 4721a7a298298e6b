"""Fit log μ = offset + Xβ + b to each gene's cells, with Var(Y) = μ + αμ² and b ~ N(0, σ²) for each unit.

Each pass over the cells gives one Newton step for β, b and α, and σ² follows from the units' sums. The likelihood is
Laplace's approximation. One gene at a time is spread out from its stored counts.
"""

from typing import Any, NamedTuple

import numpy as np

from pbframe.numerics.arrays import Flags, Floats, Ints
from pbframe.numerics.elementary import exp, log_near_one
from pbframe.numerics.jit import summing_kernel
from pbframe.numerics.single_cells.cell_design import CellDesign

# A prior on each coefficient, with a deviation of 2.5, keeps a group of zeros finite. It moves others very little.
RIDGE = 1 / 2.5**2
LEAST_VARIANCE, MOST_VARIANCE, LEAST_DISPERSION, MOST_DISPERSION = 1e-8, 10.0, 1e-4, 1e3
PASSES, PASSES_FOR_VARIANCES = 60, 15
SETTLED_STEP, SETTLED_WEIGHTS = 1e-3, 0.01  # a squared step in standard errors; a relative change in the weights
LONGEST_STEP = 1.5  # in a piece's log means, as a root mean square
LARGEST_TALLIED = 2**16  # a larger count tells the dispersion as much as this one


class CellFits(NamedTuple):
    """Genes run along the first axis. A piece's score and information are in its local dimensions."""

    coefficients: Floats  # x columns
    dispersion: Floats
    unit_variance: Floats
    counting_share: Floats  # 1 / (1 + αμ), averaged by information
    totals: Floats  # x pieces
    scores: Floats  # x pieces x dimensions
    information: Floats  # x pieces x dimensions x dimensions
    converged: Flags


def fit_cells(design: CellDesign, has_random_units: bool, counts: Any) -> CellFits:
    """`counts` is a scipy CSC array of cells x genes."""
    genes, (pieces, dimensions, columns) = counts.shape[1], design.loadings.shape
    shapes = [(columns,), (), (), (), (pieces,), (pieces, dimensions), (pieces, dimensions, dimensions)]
    out = CellFits(*(np.zeros((genes, *shape)) for shape in shapes), np.zeros(genes, bool))  # type: ignore[call-arg, arg-type]
    stored = counts.indptr.astype(np.int64), counts.indices.astype(np.int64), counts.data.astype(float)
    _fit_genes(design, has_random_units, *stored, out)
    return out


@summing_kernel
def _fit_genes(
    design: CellDesign, has_random_units: bool, ends: Ints, cells: Ints, values: Floats, out: CellFits
) -> None:
    pieces, dimensions, columns = design.loadings.shape
    units, counts = design.units[-1] + 1, np.zeros(len(design.offset))
    work, local = np.empty((3, len(counts))), np.empty(dimensions)
    effects, unit_sums, system = np.empty(units), np.empty((units, columns + 2)), np.empty((columns + 1, columns))
    at_least, depth = np.zeros(LARGEST_TALLIED + 1), 0.0
    for offset in design.offset:
        depth += exp(offset)
    for gene in range(len(ends) - 1):
        for entry in range(ends[gene], ends[gene + 1]):
            counts[cells[entry]] = values[entry]
        largest, total = _tally(values[ends[gene] : ends[gene + 1]], at_least)
        beta, level = out.coefficients[gene], np.log(total / depth)
        for column in range(columns):
            beta[column] = level * design.constant[column]
        effects[:] = 0
        alpha, variance = 0.5, LEAST_VARIANCE
        for step in range(PASSES):
            slope = curvature = weight = counting = 0.0
            for piece in range(pieces):
                _local_coefficients(design.loadings[piece], beta, effects[design.units[piece]], local)
                start, stop = design.starts[piece], design.starts[piece + 1]
                sums = _pass(design.local, design.offset, counts, start, stop, local, alpha, work)
                _accumulate(design.local, start, stop, work, out.scores[gene, piece], out.information[gene, piece])
                slope, curvature, counting = slope + sums[0], curvature + sums[1], counting + sums[2]
                weight += out.information[gene, piece, 0, 0]
                out.totals[gene, piece] = sums[3]
            share = counting / weight
            _assemble(design, out.scores[gene], out.information[gene], unit_sums, system)
            moved = 0.0
            if step < PASSES_FOR_VARIANCES:
                # Laplace's determinant allows for the freedom that the units' effects take from the residuals.
                freedom = 0.0
                for unit in range(units):
                    freedom += 1 - 1 / (1 + variance * unit_sums[unit, columns])
                change = _dispersion_step(
                    alpha, slope - alpha * freedom * (1 - share) / 2, curvature, at_least[:largest]
                )
                moved, alpha = abs(change) * (1 - share), alpha * np.exp(change)
                if has_random_units:
                    earlier, variance = variance, _unit_variance(variance, effects, unit_sums)
                    moved = max(moved, abs(variance - earlier) / (earlier + units / weight))
            out.dispersion[gene], out.unit_variance[gene], out.counting_share[gene] = alpha, variance, share
            size = _newton_step(design, level, variance, 2 * share - 1, unit_sums, system, beta, effects)
            if size < SETTLED_STEP and moved < SETTLED_WEIGHTS:
                out.converged[gene] = True
                break
        for entry in range(ends[gene], ends[gene + 1]):
            counts[cells[entry]] = 0


@summing_kernel
def _tally(values: Floats, at_least: Floats) -> tuple[int, float]:
    """Fill in how many counts exceed 0, 1, 2 and so on. A fraction of a count exceeds in part."""
    largest, total = 1, 0.0
    for value in values:
        largest, total = max(largest, int(min(value + 1, LARGEST_TALLIED))), total + value
    at_least[: largest + 1] = 0
    for value in values:
        whole = int(min(value, LARGEST_TALLIED - 1))
        part = min(value - whole, 1.0)
        at_least[whole] += part
        if whole:
            at_least[whole - 1] += 1 - part
    for count in range(largest - 2, -1, -1):
        at_least[count] += at_least[count + 1]
    return largest, total


@summing_kernel
def _local_coefficients(loadings: Floats, beta: Floats, effect: float, out: Floats) -> None:
    for dimension in range(len(out)):
        out[dimension] = effect if dimension == 0 else 0.0
        for column in range(len(beta)):
            out[dimension] += loadings[dimension, column] * beta[column]


@summing_kernel
def _pass(
    local: Floats,
    offset: Floats,
    counts: Floats,
    start: int,
    stop: int,
    coefficients: Floats,
    alpha: float,
    work: Floats,
) -> tuple[float, float, float, float]:
    """Leave each cell's score and observed information in `work`.

    Returns the cells' parts in two derivatives by 1/α, their information times its counting share, and their count.
    """
    log_mean, score, weight = work[0, start:stop], work[1, start:stop], work[2, start:stop]
    observed, own_offset = counts[start:stop], offset[start:stop]
    for cell in range(len(observed)):
        log_mean[cell] = own_offset[cell] + coefficients[0]
    for dimension in range(1, len(coefficients)):
        values, coefficient = local[dimension, start:stop], coefficients[dimension]
        for cell in range(len(observed)):
            log_mean[cell] += coefficient * values[cell]
    slope = curvature = counting = total = 0.0
    for cell in range(len(observed)):
        mean = exp(log_mean[cell])
        share = 1 / (1 + alpha * mean)
        own_score, own_weight = (observed[cell] - mean) * share, mean * (1 + alpha * observed[cell]) * share * share
        score[cell], weight[cell] = own_score, own_weight
        slope -= log_near_one(1 + alpha * mean, alpha * mean) + alpha * own_score
        curvature += alpha * alpha * share * (mean + own_score)
        counting += own_weight * share
        total += observed[cell]
    return slope, curvature, counting, total


@summing_kernel
def _accumulate(local: Floats, start: int, stop: int, work: Floats, scores: Floats, information: Floats) -> None:
    score, weight = work[1, start:stop], work[2, start:stop]
    for row in range(len(scores)):
        first, total = local[row, start:stop], 0.0
        for cell in range(len(score)):
            total += first[cell] * score[cell]
        scores[row] = total
        for column in range(row + 1):
            second, total = local[column, start:stop], 0.0
            for cell in range(len(score)):
                total += first[cell] * second[cell] * weight[cell]
            information[row, column] = information[column, row] = total


@summing_kernel
def _dispersion_step(alpha: float, slope: float, curvature: float, at_least: Floats) -> float:
    """Newton's step in log α. `slope` and `curvature` lack the terms in Γ(y + 1/α) / Γ(1/α)."""
    size = 1 / alpha
    for count in range(len(at_least)):
        slope += at_least[count] / (size + count)
        curvature -= at_least[count] / (size + count) ** 2
    first, second = -size * slope, size * slope + size * size * curvature
    step = first / max(-second, abs(first) / LONGEST_STEP, 1e-12)
    return min(max(step, np.log(LEAST_DISPERSION / alpha)), np.log(MOST_DISPERSION / alpha))


@summing_kernel
def _assemble(design: CellDesign, scores: Floats, information: Floats, unit_sums: Floats, system: Floats) -> None:
    """`system` gets β's information, then its score. A unit gets its information with β, its own, and its score."""
    pieces, dimensions, columns = design.loadings.shape
    unit_sums[:], system[:] = 0, 0
    for piece in range(pieces):
        loadings, own = design.loadings[piece], unit_sums[design.units[piece]]
        own[columns] += information[piece, 0, 0]
        own[columns + 1] += scores[piece, 0]
        for dimension in range(dimensions):
            for row in range(columns):
                system[columns, row] += loadings[dimension, row] * scores[piece, dimension]
                own[row] += loadings[dimension, row] * information[piece, 0, dimension]
                product = 0.0
                for other in range(dimensions):
                    product += loadings[other, row] * information[piece, other, dimension]
                for column in range(row + 1 if product else 0):
                    system[row, column] += product * loadings[dimension, column]


@summing_kernel
def _unit_variance(variance: float, effects: Floats, unit_sums: Floats) -> float:
    """By Fisher scoring, as if each unit's own estimate of its effect were normal."""
    most = min(4 * variance + 0.5, MOST_VARIANCE)
    for _ in range(6):
        top = bottom = 0.0
        for unit in range(len(effects)):
            information, score = unit_sums[unit, -2], unit_sums[unit, -1]
            shrinkage = 1 / (1 + variance * information)
            top += shrinkage**2 * ((information * effects[unit] + score) ** 2 - information)
            bottom += (shrinkage * information) ** 2
        variance = min(max(top / (bottom + 1e-300), LEAST_VARIANCE), most)
    return variance


@summing_kernel
def _newton_step(
    design: CellDesign,
    level: float,
    variance: float,
    growth: float,
    unit_sums: Floats,
    system: Floats,
    beta: Floats,
    effects: Floats,
) -> float:
    """Move β and the units' effects, and return the step's squared length in standard errors.

    `growth` is how fast the log of the information rises with the log mean, which Laplace's determinant needs.
    """
    columns, size = len(beta), 0.0
    step = system[columns]
    for row in range(columns):
        system[row, row] += RIDGE
        step[row] -= RIDGE * (beta[row] - level * design.constant[row])
    for unit in range(len(effects)):
        own = unit_sums[unit]
        own[columns] += 1 / variance
        own[columns + 1] -= effects[unit] / variance
        size += own[columns + 1] ** 2 / own[columns]
        for row in range(columns):
            step[row] -= own[row] * (own[columns + 1] + growth / (2 * variance * own[columns])) / own[columns]
            for column in range(row + 1):
                system[row, column] -= own[row] * own[column] / own[columns]
    size += _solve(system, step)
    for unit in range(len(effects)):  # its step takes the place of its score
        own = unit_sums[unit]
        for row in range(columns):
            own[columns + 1] -= own[row] * step[row]
        own[columns + 1] /= own[columns]
    longest, local = LONGEST_STEP**2, np.empty(design.loadings.shape[1])
    for piece in range(len(design.units)):
        _local_coefficients(design.loadings[piece], step, unit_sums[design.units[piece], columns + 1], local)
        squares = 0.0
        for value in local:
            squares += value * value
        longest = max(longest, squares)
    fraction = LONGEST_STEP / np.sqrt(longest)
    for row in range(columns):
        beta[row] += fraction * step[row]
    for unit in range(len(effects)):
        effects[unit] += fraction * unit_sums[unit, columns + 1]
    return size


@summing_kernel
def _solve(lower: Floats, values: Floats) -> float:
    """In place, by Cholesky's method. Returns the quadratic form of `values` in the inverse."""
    squares = 0.0
    for row in range(len(values)):
        for column in range(row + 1):
            rest = lower[row, column]
            for earlier in range(column):
                rest -= lower[row, earlier] * lower[column, earlier]
            lower[row, column] = np.sqrt(rest) if row == column else rest / lower[column, column]
        for earlier in range(row):
            values[row] -= lower[row, earlier] * values[earlier]
        values[row] /= lower[row, row]
        squares += values[row] ** 2
    for row in range(len(values) - 1, -1, -1):
        values[row] /= lower[row, row]
        for earlier in range(row):
            values[earlier] -= lower[row, earlier] * values[row]
    return squares
