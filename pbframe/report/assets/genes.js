// The views of genes: a comparison's table and scatter plots, and one gene's own plots.
const SQUARES = 150; // across a scatter plot
const RING = { data: { name: "chosen" }, encoding: { x: { field: "x", type: "quantitative" }, y: { field: "y", type: "quantitative" } } };
const foldedNames = geneNames.map((name) => name.toLowerCase());
const placesByName = new Map();
for (const names of [geneNames, geneNames.map((name) => name.replace(/ \([^()]*\)$/, "")), content.ids ?? []]) {
  names.forEach((name, place) => {
    const folded = name.toLowerCase();
    placesByName.set(folded, [...(placesByName.get(folded) ?? []), place]);
  });
}

const withRoomFor = (comparison) =>
  `To keep this file small, it holds only the ${whole(comparison.held)} strongest ${words.feature}s of this comparison. The analyst has the whole table.`;

async function rankedResults(comparison) {
  const { places, of } = await resultsOf(comparison);
  return (comparison.ranked ??= Array.from(places, of).sort((one, other) => (other.evidence ?? -1) - (one.evidence ?? -1)));
}

async function resultOf(comparison, place) {
  const absent = { place, gene: geneNames[place], status: comparison.untested ? "not tested here" : "not in this file" };
  return (await resultsOf(comparison)).of(place) ?? absent;
}

const verdict = (result) => (result.p_value == null ? result.status : result.zero_group ? `${result.call}; ${result.status}` : result.call);

// Whole names come first. Where one word is typed, names that contain it follow.
function searchGenes(text) {
  const terms = placesByName.has(text.toLowerCase()) ? [text] : text.split(/[\s,;]+/).map((term) => term.replace(/^["']|["']$/g, "")).filter(Boolean);
  const places = new Set(terms.flatMap((term) => placesByName.get(term.toLowerCase()) ?? []));
  if (terms.length === 1) foldedNames.forEach((name, place) => name.includes(terms[0].toLowerCase()) && places.add(place));
  return { places: [...places], absent: terms.length === 1 && places.size ? [] : terms.filter((term) => !placesByName.has(term.toLowerCase())) };
}

async function showGeneTable(comparison) {
  const text = find("#search").value.trim(), filter = find("#filter"), notes = [];
  let rows = await rankedResults(comparison), listed = filter.selectedOptions[0].value;
  if (text) {
    const { places, absent } = searchGenes(text);
    rows = await Promise.all(places.map((place) => resultOf(comparison, place)));
    if (absent.length) notes.push(`The data have no ${words.feature} named ${absent.join(", ")}.`);
    listed = "search";
  } else if (listed !== "all") {
    const some = rows.filter((row) => (listed === "discoveries" ? row.discovery : row.call === listed));
    if (!some.length && rows.length) notes.push(`No ${words.feature} passes this filter, so all are listed, the strongest first.`);
    [rows, listed] = some.length ? [some, listed] : [rows, "all"];
  }
  if (comparison.held < geneNames.length) notes.push(withRoomFor(comparison));
  if (comparison !== chosen.comparison || text !== find("#search").value.trim()) return;
  filter.disabled = Boolean(text);
  find("#search-note").textContent = notes.join(" ");
  const fixed = (value) => value?.toFixed(comparison.digits) ?? "";
  const number = (name, more) => ({ heading: content.headings[name], numeric: true, value: (row) => row[name], ...more });
  const effects = [number("log2_fc", { text: fixed }), ...["conf_low", "conf_high"].map((name) => number(name, { text: fixed, extra: true }))];
  const columns = [
    { heading: capital(words.feature), value: (row) => row.gene },
    ...(content.ids ? [{ heading: "Id", extra: true, value: (row) => content.ids[row.place] }] : []),
    ...(comparison.joint ? [] : effects),
    number("mean_log2_cpm", { extra: true, text: (value) => value?.toFixed(1) ?? "" }),
    number("p_value", { heading: "p-value", extra: true }),
    number("p_adj"),
    { heading: "Result", value: verdict },
  ];
  rows = [...rows];
  const choose = (row) => select({ gene: row.place }, true), isChosen = (row) => row.place === chosen.gene;
  drawTable(find("#gene-table"), { columns, rows, choose, isChosen, searchable: false, rest: "The download has all." });
  const cell = (value) => (typeof value === "number" && !Number.isInteger(value) ? Number(value.toPrecision(value > 0 && value < 1 ? 3 : 6)) : (value ?? null));
  const keys = [...(words.stratum ? [[capital(words.stratum), comparison.stratum]] : []), ["Comparison", comparison.contrast]];
  const sheet = () => [
    [...keys.map(([heading]) => heading), ...columns.map((column) => column.heading)],
    ...rows.map((row) => [...keys.map(([, label]) => label), ...columns.map((column) => cell(column.value(row)))]),
  ];
  find("#download-xlsx").onclick = () => saveWorkbook(sheet(), joined(nameOf(comparison), listed));
  find("#download-csv").onclick = () => saveCsv(sheet(), joined(nameOf(comparison), listed));
}

const axesOf = (comparison, isVolcano) =>
  comparison.joint ? ["mean_log2_cpm", "evidence"] : isVolcano ? ["log2_fc", "evidence"] : ["mean_log2_cpm", "log2_fc"];

// Of genes that would be drawn on one spot, only the strongest is.
async function scatter(comparison, isVolcano) {
  const figure = comparison.scatters[isVolcano ? 0 : 1], axes = axesOf(comparison, isVolcano);
  const tested = (await rankedResults(comparison)).filter((row) => axes.every((axis) => row[axis] !== null));
  const largest = (axis, sign) => tested.reduce((most, row) => Math.max(most, sign * row[axis]), -Infinity);
  const steps = axes.map((axis) => (largest(axis, 1) + largest(axis, -1)) / SQUARES || 1);
  const taken = new Set(), rows = [];
  for (const result of tested) {
    const [x, y] = axes.map((axis) => result[axis]), label_place = (isVolcano && comparison.labels[result.place]) || 0;
    const spot = `${Math.round(x / steps[0])} ${Math.round(y / steps[1])} ${result.call}`;
    if (label_place || !taken.has(spot)) rows.push({ ...result, x, y, label_place });
    taken.add(spot);
  }
  const notes = [...figure.notes, `Click a point to see that ${words.feature}.`];
  if (rows.some((row) => row.zero_group)) notes.push("Triangles have no count in one group.");
  if (rows.length < tested.length) notes.push("Of points on one spot, the strongest is drawn.");
  if (comparison.zeros.length) notes.push("P-values of 0 are drawn just above the strongest of the others.");
  if (comparison.held < geneNames.length) notes.push(withRoomFor(comparison));
  const width = Math.min(isVolcano ? 380 : 290, find("main").clientWidth - 100);
  const layers = [{ ...RING, mark: { type: "point", size: 170, color: "black", strokeWidth: 1.5, opacity: 1 } }];
  const choose = ({ place }) => place !== undefined && select({ gene: place }, true);
  return { ...figure, rows: rows.reverse(), notes, layers, choose, size: { width, height: isVolcano ? 330 : 260 } };
}

async function ringGene({ comparison, gene }) {
  const view = await find("#volcano figure")?.drawn, result = await resultOf(comparison, gene);
  const [x, y] = axesOf(comparison, true).map((axis) => result[axis]);
  await view?.data("chosen", x == null || y == null ? [] : [{ x, y, place: gene }]).runAsync();
}

async function intervals(title, comparisons, label, gene) {
  const single = comparisons.filter((one) => !one.joint), notes = [...content.intervals.notes];
  const nearby = single.length > content.mostIntervals * 10 ? single.filter((one) => one.held === geneNames.length || one === chosen.comparison) : single;
  const results = await Promise.all(nearby.map(async (one) => ({ ...(await resultOf(one, gene)), name: label(one), at: content.comparisons.indexOf(one) })));
  const held = results.filter((row) => row.status !== "not in this file");
  const strongest = new Set(held.toSorted((one, other) => (other.evidence ?? -1) - (one.evidence ?? -1)).slice(0, content.mostIntervals));
  if (strongest.size < single.length) notes.push(`Of ${whole(single.length)}, the ${strongest.size} strongest that this file holds are drawn.`);
  const choose = ({ at }) => at !== undefined && select({ comparison: content.comparisons[at], gene });
  return single.length > 1 && held.length ? [{ ...content.intervals, title, panel: geneNames[gene], notes, choose, rows: held.filter((row) => strongest.has(row)) }] : [];
}

async function showGene(selection) {
  const { comparison, gene } = selection, result = await resultOf(comparison, gene), digits = comparison.digits;
  const counts = comparison.samples && (await countsOf(comparison.stratum, gene));
  const sample = (row) => ({ ...row, count: counts.get(row.row).count, size: row.size * Math.exp(counts.get(row.row).offset) });
  const peers = (key) => content.comparisons.filter((one) => one[key] === comparison[key]);
  const figures = [
    ...(counts ? [{ ...comparison.samples, panel: result.gene, rows: rowsOf(comparison.samples).map(sample) }] : []),
    ...(await intervals(`In each ${words.stratum}`, peers("contrast"), (one) => one.stratum, gene)),
    ...(await intervals("In each comparison", peers("stratum"), (one) => one.contrast, gene)),
  ];
  if (selection !== chosen) return;
  const [effect, low, high] = [result.log2_fc, result.conf_low, result.conf_high].map((value) => value?.toFixed(digits) ?? "infinity");
  const change = result.log2_fc == null ? "" : `The log2 fold change is ${effect} (95% interval ${low} to ${high}). `;
  const test = result.p_value == null ? "" : `${change}The adjusted p-value is ${shown(result.p_adj)}.`;
  const noRoom = counts ? "" : "To keep this file small, it does not hold these values by sample. The analyst can draw them.";
  find("#gene h3").textContent = joined(result.gene, nameOf(comparison));
  find("#gene p").textContent = [`${capital(verdict(result))}.`, comparison.untested, test, noRoom].filter(Boolean).join(" ");
  await showFigures(find("#gene .figures"), figures, nameOf(comparison));
  await ringGene(selection);
}
