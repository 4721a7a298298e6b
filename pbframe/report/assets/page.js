// Users' labels reach the page only through textContent and Vega's text marks, never as markup.
const payload = JSON.parse(document.getElementById("payload").textContent);
const MOST_SVG_ROWS = 500;

function rowsOf(columns) {
  const decoded = columns.map(({ levels, values }) => (levels ? values.map((code) => levels[code]) : values));
  return decoded[0].map((_, row) => decoded.map((values) => values[row]));
}

function element(tag, properties = {}, children = []) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

async function drawChart(holder) {
  const { template, columns } = payload.figures[holder.dataset.figure];
  const values = rowsOf(columns).map((row) => Object.fromEntries(columns.map(({ name }, at) => [name, row[at]])));
  const spec = { ...structuredClone(payload.templates[template]), config: payload.config, data: { values } };
  await vegaEmbed(holder, spec, {
    renderer: values.length > MOST_SVG_ROWS ? "canvas" : "svg",
    actions: { export: true, source: false, compiled: false, editor: false },
    scaleFactor: 2,
    logLevel: 1, // errors only: Vega warns of every empty layer, such as one with no names
  });
  holder.dataset.drawn = "";
}

function shown(value) {
  if (typeof value !== "number") return String(value ?? "");
  if (Number.isInteger(value) || Math.abs(value) >= 1000) return Math.round(value).toLocaleString("en-US");
  return Math.abs(value) < 0.001 ? value.toExponential(1) : value.toPrecision(3);
}

function byColumn(at, direction) {
  return ({ [at]: one }, { [at]: other }) =>
    (one === null) - (other === null) || direction * ((one > other) - (one < other));
}

function drawTable(holder) {
  const columns = payload.tables[holder.dataset.table];
  const rows = rowsOf(columns);
  const pageSize = holder.closest("#genes") ? 25 : 10;
  const cell = (tag, at, textContent) => element(tag, { textContent, className: columns[at].numeric ? "number" : "" });
  const headers = columns.map(({ name }, at) => cell("th", at, name));
  const body = element("tbody");
  const search = element("input", { type: "search", placeholder: "Search", ariaLabel: "Search this table" });
  const [previous, next] = ["Previous", "Next"].map((textContent) => element("button", { textContent }));
  const position = element("span", { className: "note" });
  let start = 0;

  function show(from) {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const text = (row) => row.filter((value) => typeof value === "string").join(" ").toLowerCase();
    const found = rows.filter((row) => words.every((word) => text(row).includes(word)));
    const page = found.slice(from, from + pageSize);
    body.replaceChildren(...page.map((row) => element("tr", {}, row.map((value, at) => cell("td", at, shown(value))))));
    position.textContent = page.length ? `${from + 1} to ${from + page.length} of ${shown(found.length)}` : "No match";
    previous.disabled = from === 0;
    next.disabled = from + pageSize >= found.length;
    start = from;
  }

  headers.forEach((header, at) => {
    header.onclick = () => {
      const ascending = header.ariaSort !== "ascending";
      for (const other of headers) other.ariaSort = null;
      header.ariaSort = ascending ? "ascending" : "descending";
      rows.sort(byColumn(at, ascending ? 1 : -1));
      show(0);
    };
  });
  search.oninput = () => show(0);
  previous.onclick = () => show(start - pageSize);
  next.onclick = () => show(start + pageSize);
  if (rows.length > pageSize) holder.append(element("div", { className: "controls" }, [search, previous, next, position]));
  holder.append(element("table", {}, [element("thead", {}, [element("tr", {}, headers)]), body]));
  show(0);
}

const waiting = new Set(document.querySelectorAll(".chart"));

function drawChartsInView() {
  for (const holder of waiting) {
    if (holder.checkVisibility() && holder.getBoundingClientRect().top < 3 * innerHeight) {
      waiting.delete(holder);
      drawChart(holder);
    }
  }
}

for (const picker of document.querySelectorAll(".picker")) {
  picker.onchange = () => {
    const contrasts = picker.closest(".stratum").querySelectorAll(".contrast");
    contrasts.forEach((contrast, at) => (contrast.hidden = at !== picker.selectedIndex));
    drawChartsInView();
  };
}
document.querySelectorAll(".table").forEach(drawTable);
for (const event of ["scroll", "resize", "toggle"]) addEventListener(event, drawChartsInView, true);
drawChartsInView();
