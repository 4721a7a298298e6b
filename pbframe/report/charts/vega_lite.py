"""Shorthand for Vega-Lite's JSON. The report needs no more, and importing Altair takes as long as a small study."""

from typing import Any

Spec = dict[str, Any]


def number(field: str, **options: Any) -> Spec:
    return {"field": field, "type": "quantitative", **options}


def label(field: str, **options: Any) -> Spec:
    return {"field": field, "type": "nominal", **options}


def in_order(field: str, **options: Any) -> Spec:
    """Labels in the order of the rows, with no title unless one is given."""
    return label(field, **{"title": None, "sort": None, **options})


def mark(kind: str, encoding: Spec, *transforms: Spec, **style: Any) -> Spec:
    return {"mark": {"type": kind, **style}, "encoding": encoding} | (
        {"transform": list(transforms)} if transforms else {}
    )


def layers(*marks: Spec, **size: Any) -> Spec:
    return {"layer": list(marks), **size}


def where(condition: str) -> Spec:
    return {"filter": condition}


def calculated(name: str, expression: str) -> Spec:
    return {"calculate": expression, "as": name}
