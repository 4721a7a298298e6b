"""The JavaScript that draws charts in the page."""

from functools import cache


@cache
def vega_script() -> str:
    import vl_convert

    return vl_convert.javascript_bundle()  # type: ignore[call-arg]
