const MOST_SVG_ROWS = 600, SAVED_SCALE = 4;

function rowsOf({ columns }) {
  const names = Object.keys(columns);
  return (columns[names[0]] ?? []).map((_, row) => Object.fromEntries(names.map((name) => [name, columns[name][row]])));
}

// A figure of page.py, which may bring its own `rows`, `size` and a `choose` for a click on one of them.
// Its element is there at once, and `drawn` gives its Vega view.
function drawFigure(figure, place) {
  const rows = figure.rows ?? rowsOf(figure), name = joined(figure.title, figure.panel, place);
  const spec = () => ({ ...structuredClone(content.templates[figure.template]), ...figure.size, config: content.config });
  const chart = element("div", { className: "chart" });
  const savers = ["png", "svg"].map((format) =>
    element("button", { ariaLabel: `Save ${name} as ${format.toUpperCase()}`, onclick: () => saveAs(format) }, [format.toUpperCase()]),
  );
  const head = element("div", { className: "figure-head" }, [element("h4", {}, [joined(figure.title, figure.panel)]), ...savers]);
  const made = element("figure", {}, [head, chart, element("figcaption", {}, [figure.notes.join(" ")])]);
  const options = { actions: false, logLevel: 1 }; // errors only: Vega warns of every empty layer

  async function saveAs(format) {
    const titled = { ...spec(), data: { values: rows }, title: { text: joined(figure.title, figure.panel), subtitle: place } };
    const { view, finalize } = await vegaEmbed(element("div"), titled, options);
    save(await view.toImageURL(format, format === "png" ? SAVED_SCALE : 1), name, format);
    finalize();
  }

  async function draw() {
    await new Promise((resume) => setTimeout(resume)); // so that the page answers the reader between charts
    if (!made.isConnected) return null;
    const live = { ...spec(), data: { values: rows } };
    live.layer?.push(...(figure.layers ?? []));
    const { view, finalize } = await vegaEmbed(chart, live, { ...options, renderer: rows.length > MOST_SVG_ROWS ? "canvas" : "svg" });
    chart.ariaLabel = name;
    if (figure.choose) view.addEventListener("click", (_, item) => item?.datum && figure.choose(item.datum));
    Object.assign(made, { view, finalize }).dataset.drawn = "";
    return view;
  }

  made.drawn = draw();
  return made;
}

function showFigures(holder, figures, place) {
  for (const old of holder.children) old.finalize?.();
  holder.replaceChildren(...figures.map((figure) => drawFigure(figure, place)));
  return Promise.all([...holder.children].map((made) => made.drawn));
}
