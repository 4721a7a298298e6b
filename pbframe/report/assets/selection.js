// One selection (stratum, contrast and gene) lives in the address, and every view follows it.
const ranking = content.comparisons.toSorted((one, other) => other.discoveries - one.discoveries || other.tested - one.tested);
const nameOf = (comparison) => joined(comparison.stratum, comparison.contrast);
const SCREENS_ONLY = "To keep this file small, it draws these only for the comparisons with the most discoveries.";
let chosen = {}, following = Promise.resolve();

// A gene is kept across comparisons only if the reader chose it.
function select({ comparison = chosen.comparison, gene = chosen.isOwn ? chosen.gene : undefined }, reveal = false) {
  const address = new URLSearchParams({ ...(words.stratum && { stratum: comparison.stratum }), contrast: comparison.contrast });
  if (gene !== undefined) address.set("gene", (content.ids ?? geneNames)[gene]);
  history.pushState(null, "", `#${address}`);
  return follow().then(() => reveal && find("#gene").scrollIntoView({ block: "nearest" }));
}

function follow() {
  return (following = following.catch(reportError).then(showSelection));
}

async function showSelection() {
  const address = new URLSearchParams(location.hash.slice(1)), name = address.get("gene") ?? "";
  const fits = (one) => ["stratum", "contrast"].every((key) => (address.get(key) ?? one[key]) === one[key]);
  const comparison = ranking.find(fits) ?? ranking[0], before = chosen.comparison;
  const exact = (content.ids ?? geneNames).indexOf(name), own = exact < 0 ? placesByName.get(name.toLowerCase())?.[0] : exact;
  const selection = (chosen = { comparison, gene: own ?? (await rankedResults(comparison))[0]?.place ?? 0, isOwn: own !== undefined });
  if (comparison !== before) await showComparison(comparison);
  for (const table of document.querySelectorAll(".table")) table.mark();
  await showGene(selection);
  if (comparison !== before) showDetails(comparison);
}

async function showComparison(comparison) {
  const count = (some) => (some.some((one) => one.tested) ? whole(some.reduce((sum, one) => sum + one.discoveries, 0)) : "not tested");
  for (const [key, other] of [["stratum", "contrast"], ["contrast", "stratum"]]) {
    const choices = content.comparisons.filter((one) => one[other] === comparison[other]), picker = find(`#${key}`);
    picker.replaceChildren(...choices.map((one) => new Option(`${one[key]} (${count([one])})`, one[key], false, one === comparison)));
    picker.onchange = () => select({ comparison: choices[picker.selectedIndex] });
    picker.parentElement.hidden = choices.length < 2;
  }
  for (const label of document.querySelectorAll(".selection")) label.textContent = nameOf(comparison);
  find("#outcome").textContent = comparison.untested
    ? `This comparison was not tested. ${comparison.untested}`
    : `With ${comparison.replicates}, ${comparison.outcome}.`;
  await showGeneTable(comparison);
  showFigures(find("#volcano"), comparison.tested ? [await scatter(comparison, true)] : [], nameOf(comparison));
}

// Every chart is drawn without waiting for it to come into view, so that printing finds it there.
async function showDetails(comparison) {
  const { figures } = content.strata.find((one) => one.name === comparison.stratum), place = nameOf(comparison);
  const ma = comparison.scatters?.[1] ? [await scatter(comparison, false)] : [];
  showFigures(find("#diagnostics .figures"), [...ma, ...(comparison.figures ?? []), ...(figures ?? [])], place);
  find("#diagnostics p").textContent = figures && (comparison.figures || !comparison.tested) ? "" : SCREENS_ONLY;
  document.querySelectorAll(".answer").forEach((section, at) => {
    const part = content.answers[at].find((one) => ["stratum", "contrast"].every((key) => (one[key] ?? comparison[key]) === comparison[key]));
    const where = joined(part?.stratum, part?.contrast);
    find(".place", section).textContent = where;
    find(".rows", section).replaceChildren(part ? packedTable(part.table) : SCREENS_ONLY);
    showFigures(find(".figures", section), part?.figures ?? [], where);
  });
  document.body.dataset.ready = "";
}

function showSummary() {
  const number = (heading, name, extra) => ({ heading, numeric: true, extra, value: (one) => (one.tested && !(one.joint && extra) ? one[name] : null) });
  const several = (key) => content.comparisons.some((one) => one[key] !== ranking[0][key]);
  const columns = [
    ...(several("stratum") ? [{ heading: capital(words.stratum), value: (one) => one.stratum }] : []),
    ...(several("contrast") ? [{ heading: "Comparison", value: (one) => one.contrast }] : []),
    { heading: "Rests on", value: (one) => one.replicates ?? "not tested" },
    number("Discoveries", "discoveries"), number("Up", "up", true), number("Down", "down", true),
    { ...number(`${capital(words.feature)}s tested`, "tested"), extra: true },
  ];
  const choose = (comparison) => select({ comparison }).then(() => find("#explore").scrollIntoView());
  if (ranking.length > 1) drawTable(find("#comparisons"), { columns, rows: [...ranking], choose, isChosen: (one) => one === chosen.comparison });
}

for (const link of document.querySelectorAll("a[href^='#']")) {
  link.onclick = (event) => {
    event.preventDefault(); // the address is the selection's
    Object.assign(find(link.getAttribute("href")), { tabIndex: -1 }).focus({ preventScroll: true });
    find(link.getAttribute("href")).scrollIntoView();
  };
}
find("#search").oninput = find("#filter").onchange = () => showGeneTable(chosen.comparison);
find("#search").onkeydown = ({ key }) => key === "Enter" && find("#gene-table tbody button")?.click();
addEventListener("popstate", follow);
showSummary();
document.querySelectorAll(".evidence").forEach((holder, at) => holder.append(...content.evidence[at].map(packedTable)));
find("#design .tables").append(...content.design.map(packedTable));
await follow();
showFigures(find("#overview"), content.overview, "");
// Unpacked while the reader reads, so that a click finds them ready.
for (const one of ranking.slice(0, 100)) await resultsOf(one);
