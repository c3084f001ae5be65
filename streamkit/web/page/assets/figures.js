// Draws a figure with Plotly, with its numbers in a table below.
"use strict";

const TABLE_ROWS = 1000;

function axis(title) {
  return {
    title: { text: inert(title, 48), standoff: 8 },
    gridcolor: colour("grid"),
    zeroline: false,
    automargin: true,
    ticklabelstandoff: 4,
    exponentformat: "e",
    minexponent: 7,
    separatethousands: true,
  };
}

function dotsChart({ columns: { x, y, name }, axes }) {
  const [across, up] = axes.map((title) => inert(title));
  const text = x.map((_, i) => `${name.length ? `${inert(name[i])}<br>` : ""}${across}: ${number(x[i])}<br>${up}: ${number(y[i])}`);
  const marker = { color: colour("accent"), size: x.length > 1000 ? 3 : 5 };
  return {
    traces: [{ x, y, text, marker, mode: "markers", hoverinfo: "text" }],
    layout: { xaxis: axis(axes[0]), yaxis: axis(axes[1]) },
  };
}

function barsChart({ columns: { name, value }, value_name }) {
  const x = name.map((_, i) => i); // not the names, which may repeat or look like dates
  const hovertext = x.map((i) => `${inert(name[i])}<br>${inert(value_name)}: ${number(value[i])}`);
  const ticks = { tickvals: x, ticktext: name.map((text) => inert(text, 24)), showgrid: false };
  return {
    traces: [{ type: "bar", x, y: value, hovertext, hoverinfo: "text", marker: { color: colour("accent") } }],
    layout: { xaxis: { ...axis(""), ...ticks }, yaxis: axis(value_name) },
  };
}

const KINDS = {
  pieces: { chart: piecesChart, table: piecesTable },
  balls: { chart: ballsChart, table: ballsTable },
  dots: {
    chart: dotsChart,
    table: ({ columns: { x, y, name }, axes }) => [[axes[0], x], [axes[1], y], ...(name.length ? [["name", name]] : [])],
  },
  bars: { chart: barsChart, table: ({ columns, value_name }) => [["name", columns.name], [value_name, columns.value]] },
};

// It outlives a refresh, and so do the user's zoom and an opened table.
class Picture {
  #title = element("h4");
  #plot = element("div");
  #note = element("figcaption");
  #table = element("div", { className: "table" });
  #details = element("details", { ontoggle: () => this.#tabulate() }, element("summary", {}, "Numbers"), this.#table);
  #figure;
  node = element("figure", {}, this.#title, this.#plot, this.#note, this.#details);

  // The zoom is kept for as long as `subject` stays the same.
  draw(figure, subject) {
    this.#figure = figure;
    Object.assign(this.#title, { textContent: figure.title, hidden: !figure.title });
    this.#note.textContent = figure.note ?? "";
    this.#plot.classList.add("plot");
    this.#plot.classList.toggle("balls", figure.kind === "balls");
    this.#tabulate();
    const { traces, layout } = KINDS[figure.kind].chart(figure);
    const look = {
      uirevision: subject,
      height: this.#plot.clientHeight,
      margin: { l: 56, r: 12, t: 32, b: 40 },
      paper_bgcolor: colour("card"),
      plot_bgcolor: colour("card"),
      font: { color: colour("quiet"), family: getComputedStyle(document.body).fontFamily },
      hoverlabel: { bgcolor: colour("card"), bordercolor: colour("line"), font: { color: colour("text") }, align: "left" },
      legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "reversed" },
      showlegend: false,
    };
    const modeBarButtons = [["zoom2d", "pan2d", "zoomOut2d", "autoScale2d", "toImage"]];
    Plotly.react(this.#plot, traces, { ...look, ...layout }, { responsive: true, displaylogo: false, modeBarButtons });
  }

  remove() {
    Plotly.purge(this.#plot);
    this.node.remove();
  }

  #tabulate() {
    if (!this.#details.open) return;
    const columns = KINDS[this.#figure.kind].table(this.#figure);
    const count = columns[0][1].length;
    const cell = (value) => element("td", { textContent: typeof value === "string" ? value : number(value) });
    const row = (_, i) => element("tr", {}, ...columns.map(([, values]) => cell(values[i])));
    const head = element("tr", {}, ...columns.map(([name]) => element("th", {}, name)));
    this.#table.replaceChildren(element("table", {}, head, ...Array.from({ length: Math.min(count, TABLE_ROWS) }, row)));
    if (count > TABLE_ROWS) this.#table.append(`The first ${number(TABLE_ROWS)} of ${number(count)} rows.`);
  }
}
