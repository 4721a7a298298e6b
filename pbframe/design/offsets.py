"""A user's offset: read it, and refuse one that is evidently not on the log scale."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from pbframe.design.language.expressions import Expression, State
from pbframe.design.language.formula import quoted
from pbframe.design.variables import SampleTable
from pbframe.errors import PbframeError
from pbframe.numerics.arrays import Floats

LIBRARY_SIZE = "library_size"
LARGEST_LOG, WIDEST_LOG_RANGE = 40.0, 16.0  # e^16 is a ten-million-fold range of exposures
PLAUSIBLE_SLOPES = (0.6, 1.6)
FEW_GENES = 100


@dataclass(frozen=True)
class OffsetExpression:
    """The spec's `offset`, bound to the sample table."""

    expression: Expression
    values: Mapping[str, np.ndarray]  # of the sample table's columns that it uses
    table: SampleTable
    state: State = field(default_factory=dict)  # so that predictions are centred or scaled as the samples were

    @classmethod
    def of(cls, text: str, table: SampleTable) -> "OffsetExpression":
        expression = Expression.of_column(text) if text in table.frame.columns else Expression.parse(text).checked()
        if LIBRARY_SIZE in expression.columns and LIBRARY_SIZE in table.frame.columns:
            raise PbframeError(
                f"The offset uses {LIBRARY_SIZE}, which is both a column of the sample table and pbframe's own sum of "
                "counts. Copy your column to another name with with_columns, and use that."
            )
        offset = cls(expression, table.values(name for name in expression.columns if name != LIBRARY_SIZE), table)
        if LIBRARY_SIZE not in expression.columns:
            offset.for_samples(np.zeros(table.frame.height))
        return offset

    def evaluate(self, values: Mapping[str, np.ndarray]) -> Floats:
        offset, several = self.expression.evaluate(values, self.state)
        if several or offset.dtype.kind not in "iuf":
            raise PbframeError(
                f"The offset {self.expression.text!r} must give one number for each sample. Use a numeric column."
            )
        return offset.astype(float)

    def for_samples(self, library_size: Floats) -> Floats:
        text, offset = self.expression.text, self.evaluate({**self.values, LIBRARY_SIZE: library_size})
        self.table.refuse(~np.isfinite(offset), f"The offset {text} is not finite", "Filter those samples out.")
        if np.abs(offset).max() > LARGEST_LOG or np.ptp(offset) > WIDEST_LOG_RANGE:
            inner = quoted(text) if self.expression.is_column else text
            raise PbframeError(
                f"The offset {text} runs from {offset.min():g} to {offset.max():g}, so it is not on the natural-log "
                f'scale. Write offset="log({inner})".'
            )
        return offset


def offset_doubts(
    given: OffsetExpression | None, offset: Floats, library_size: Floats, genes: int, where: str
) -> Iterator[str]:
    """Reasons to distrust one stratum's offsets. `given` is None where pbframe computed them."""
    if genes < FEW_GENES:
        if given is None or LIBRARY_SIZE in given.expression.columns:
            yield (
                f"The library sizes{where} come from these {genes} genes alone, so a change in one shifts the others. "
                "Give an offset from the whole transcriptome."
            )
        return
    depth = np.log(np.maximum(library_size, 1))
    if given is None or len(depth) < 4 or depth.std() < 0.15:
        return
    slope, intercept = np.polyfit(depth, offset, 1)
    error = np.std(offset - slope * depth - intercept, ddof=2) / (depth.std() * np.sqrt(len(depth)))
    # Plain size factors can have a slope near one, but bend away from the log.
    is_linear = (offset > 0).all() and np.ptp(np.log(offset) - depth) < 0.5 * np.ptp(offset - depth)
    if is_linear or (not PLAUSIBLE_SLOPES[0] < slope < PLAUSIBLE_SLOPES[1] and abs(slope - 1) > 2 * error):
        shape = ", and follows the size itself more closely than its log" if is_linear else ""
        yield (
            f"The offset {given.expression.text} rises by {slope:.2f} for each unit of log library size{where}, "
            f"where 1 is expected{shape}. "
            "Check that it is a natural log, and that it belongs to this stratum's own counts."
        )
