// Users' labels reach the page only through textContent and Vega's text marks, never as markup.
const find = (selector, within = document) => within.querySelector(selector);
const ROWS_ON_A_PAGE = 10, ROWS_IN_PRINT = 50;
let printing = false;

function element(tag, properties = {}, children = []) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const whole = (number) => Math.round(number).toLocaleString("en-US");
const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
const joined = (...labels) => labels.filter(Boolean).join(" · ");

function shown(value) {
  if (typeof value !== "number") return String(value ?? "");
  if (Number.isInteger(value) || Math.abs(value) >= 1000) return whole(value);
  if (Math.abs(value) < 0.001) return value.toExponential(1);
  return value !== 0.05 && value.toPrecision(3) === "0.0500" ? value.toPrecision(4) : value.toPrecision(3);
}

// A column has a `heading` and a row's `value`. It may be `numeric`, have its own `text`, or be `extra` on a phone.
// With `choose`, a click on a row calls it, as does the button that the first cell then is.
function drawTable(holder, { columns, rows, choose, isChosen, searchable = true, rest = "" }) {
  const kind = ({ numeric, extra }) => `${numeric ? "number" : ""} ${extra ? "extra" : ""}`;
  const text = (column, row) => (column.text ?? shown)(column.value(row));
  const [previous, next] = ["Previous", "Next"].map((textContent) => element("button", { textContent }));
  const search = element("input", { type: "search", placeholder: "Search", ariaLabel: "Search this table" });
  const body = element("tbody"), position = element("span", { className: "note position" });
  let start = 0;

  function drawRow(row) {
    const cells = columns.map((column, at) => {
      const words = text(column, row);
      return element("td", { className: kind(column) }, [choose && !at ? element("button", {}, [words]) : words]);
    });
    return element("tr", choose ? { className: "choosable", onclick: () => choose(row), row } : {}, cells);
  }

  function show(from = start) {
    const terms = search.value.toLowerCase().split(/\s+/).filter(Boolean), labels = columns.filter((one) => !one.numeric);
    const matches = (row) => terms.every((term) => labels.some((one) => text(one, row).toLowerCase().includes(term)));
    const found = terms.length ? rows.filter(matches) : rows, first = printing ? 0 : from;
    const page = found.slice(first, first + (printing ? ROWS_IN_PRINT : ROWS_ON_A_PAGE));
    body.replaceChildren(...page.map(drawRow));
    const span = `Rows ${whole(first + 1)} to ${whole(first + page.length)} of ${whole(found.length)}.`;
    position.textContent = page.length < found.length ? `${span} ${printing ? rest || "The report's file has all." : ""}`
      : found.length || !rows.length ? "" : "No row matches.";
    previous.disabled = from === 0;
    next.disabled = from + ROWS_ON_A_PAGE >= found.length;
    start = from;
    holder.mark();
  }

  const headers = columns.map((column) => {
    const header = element("th", { className: kind(column), scope: "col" }, [element("button", {}, [column.heading])]);
    header.onclick = () => {
      const sign = header.ariaSort === "ascending" ? -1 : 1;
      for (const other of headers) other.ariaSort = null;
      header.ariaSort = sign > 0 ? "ascending" : "descending";
      rows.sort((one, other) => {
        const a = column.value(one) ?? null, b = column.value(other) ?? null;
        return (a === null) - (b === null) || sign * ((a > b) - (a < b));
      });
      show(0);
    };
    return header;
  });
  search.oninput = () => show(0);
  previous.onclick = () => show(start - ROWS_ON_A_PAGE);
  next.onclick = () => show(start + ROWS_ON_A_PAGE);
  const table = element("table", { hidden: !rows.length }, [element("thead", {}, [element("tr", {}, headers)]), body]);
  const controls = [...(searchable ? [search] : []), previous, next, position];
  holder.replaceChildren(
    element("div", { className: "scroller" }, [table]),
    element("div", { className: "controls", hidden: rows.length <= ROWS_ON_A_PAGE }, controls),
  );
  holder.classList.add("table");
  holder.redraw = show;
  holder.mark = () => isChosen && [...body.rows].forEach((line) => (line.ariaCurrent = String(isChosen(line.row))));
  show(0);
}

// One that page.py wrote.
function packedTable({ title, note, columns }) {
  const holder = element("div");
  drawTable(holder, {
    columns: columns.map((column) => ({ ...column, value: (row) => column.values[row] })),
    rows: [...(columns[0]?.values.keys() ?? [])],
  });
  const heading = title ? [element("h3", {}, [title])] : [];
  return element("div", {}, [...heading, element("p", { className: "note" }, [note]), holder]);
}

for (const event of ["beforeprint", "afterprint"]) {
  addEventListener(event, () => {
    printing = event === "beforeprint";
    for (const holder of document.querySelectorAll(".table")) holder.redraw();
    for (const fold of document.querySelectorAll(printing ? ".notice:not([open])" : "[data-opened]")) {
      fold.open = fold.toggleAttribute("data-opened", printing);
    }
  });
}
