"""Time each feature through Python, on small and large simulated studies."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import attrgetter

import numpy as np
import polars as pl
from running import best, main, seconds, show
from simulated import WORK, study

import pbframe as pb

FOLDER, REPORT = WORK / "fit", WORK / "report.html"
TABLES = ("summary", "coefficients", "genes", "samples", "notices")
AFTER_A_FIT: dict[str, Callable[[pb.Fit], object]] = {
    **{f"`{name}`": attrgetter(name) for name in TABLES},
    "`residuals`": lambda fit: fit.residuals.collect(),
    "`expression`": lambda fit: fit.expression().collect(),
    "`write`": lambda fit: fit.write(FOLDER),
    "`report`": lambda fit: fit.report(REPORT),
}


def on_new_fits(fit: Callable[[], pb.Fit], steps: dict[str, Callable[[pb.Fit], object]], runs: int) -> dict[str, float]:
    """A fit keeps what it has computed, so each run starts from a new one. A step may use what those above it made."""
    times: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(runs):
        shutil.rmtree(FOLDER, ignore_errors=True)
        found = fit()
        for name, step in steps.items():
            times[name].append(seconds(partial(step, found)))
    return {f"then {name}": min(values) for name, values in times.items()}


def side_by_side(columns: dict[str, dict[str, float]]) -> list[dict[str, object]]:
    features = dict.fromkeys(feature for column in columns.values() for feature in column)
    return [{"feature": one, **{name: column.get(one) for name, column in columns.items()}} for one in features]


def each() -> None:
    rng, columns = np.random.default_rng(0), {}
    settings = [{"test": test} for test in ("ql", "lrt", "wald", "voom")] + [{"min_log2_fc": 1}, {"hidden": "auto"}]
    for samples, genes, strata in ((12, 18_000, 1), (400, 18_000, 1), (20, 15_000, 30)):
        made = study("groups", samples, genes, strata)
        bulk, spec = made.bulk(), made.spec()
        names = bulk.genes["gene"].to_numpy()
        sets = {f"set{number}": rng.choice(names, 50).tolist() for number in range(1_800)}
        times = {"`check`": best(lambda spec=spec, bulk=bulk: repr(spec.check(bulk)))}
        for given in ({}, *settings):
            label = "".join(f"`{name}={value!r}`".replace("'", '"') for name, value in given.items())
            times[label or "The default fit"] = best(partial(replace(spec, **given).fit, bulk))
        times["`pb.variance`"] = best(partial(pb.variance, bulk, "~ condition + age"))
        steps = AFTER_A_FIT | {
            "`pb.load`": lambda _: pb.load(FOLDER),
            "`retest`": lambda fit: fit.retest(min_log2_fc=0.5),
            "`predict`": lambda fit: fit.predict(pl.DataFrame({"condition": ["treated", "control"]})),
            "`gene_sets`, 1,800 of them": lambda fit, sets=sets: fit.gene_sets(sets),
            "`power`": lambda fit: fit.power(),
        }
        for name in ("average", "specific", "borrowed") if strata > 1 else ():
            steps[f"`across.{name}`"] = attrgetter(f"across.{name}")
        shape = f"{f'{strata} strata of ' * (strata > 1)}{samples} × {genes:,}"
        columns[shape] = times | on_new_fits(partial(spec.fit, bulk), steps, 2)
    show(side_by_side(columns))


def levels() -> None:
    """A screen of 200 genes."""
    columns = {}
    for targets in (600, 6_000):
        made = study("screen", 3 * targets + 30, 200)
        bulk, spec, runs = made.bulk(), made.spec(), 2
        steps = {"`check`": lambda _, spec=spec, bulk=bulk: repr(spec.check(bulk)), **AFTER_A_FIT}
        columns[f"{targets:,} targets"] = {"The fit": best(partial(spec.fit, bulk), warm=targets > 600)}
        columns[f"{targets:,} targets"] |= on_new_fits(partial(spec.fit, bulk), steps, runs)
    show([row | {"ratio": row["6,000 targets"] / row["600 targets"]} for row in side_by_side(columns)])


def page() -> None:
    """A report of 30 strata × 20,000 genes in Chromium."""
    from playwright.sync_api import sync_playwright

    WORK.mkdir(exist_ok=True)
    study("groups", 20, 20_000, 30).fit().report(REPORT)
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()

        def until(condition: str, action: str = "", start: str = "performance.now()") -> float:
            """Seconds by the page's own clock."""
            wait = f"do await new Promise(done => setTimeout(done)); while (!({condition}));"
            script = f"const start = {start}, get = (name) => document.querySelector(name); {action}; {wait}"
            return tab.evaluate(f"async () => {{ {script} return (performance.now() - start) / 1e3 }}")

        def redrawn(part: str, action: str) -> float:
            until(all_drawn)
            figure = f"get('{part} figure[data-drawn]')"
            return until(f"{figure} && {figure} !== old", f"const old = {figure}; {action}")

        all_drawn, opened = "get('body[data-ready]') && !get('figure:not([data-drawn])')", []
        for _ in range(3):
            tab.goto("about:blank")
            tab.goto(REPORT.as_uri())
            opened.append(until(all_drawn, start="0"))
        clicks = {
            "a gene": ("#gene", "get('#gene-table tbody tr:nth-child({}) td:last-child').click()"),
            "another stratum": ("#volcano", "get('#stratum').selectedIndex = {}; get('#stratum').onchange()"),
        }
        times = {
            name: float(np.median([redrawn(part, action.format(number)) for number in range(2, 9)]))
            for name, (part, action) in clicks.items()
        }
    show([{"MB": REPORT.stat().st_size / 1e6, "opens": min(opened), **times}])


if __name__ == "__main__":
    WORK.mkdir(exist_ok=True)
    main(each, levels, page)
