// Draws the figures that a type's own `plot` declares, each with its numbers in a table below.
"use strict";

function piecesChart(figure) {
  const { first, last, value, low, high, rise, start = first, end = last } = figure.columns;
  const place = figure.timed ? moment : (position) => position;
  const pieces = value.map((_, i) => ({
    start: start[i],
    end: end[i],
    value: value[i],
    low: low[i],
    high: high[i],
    rise: rise[i],
  }));
  const shown = (y, i) => number(y, high[i] - low[i]);
  const text = value.map(
    (_, i) =>
      `${inert(figure.band_name)}: ${between(low[i], high[i])}${rise[i] ? " at the start" : ""}` +
      `<br>${inert(figure.line_name)}: ${shown(value[i], i)}${rise[i] ? ` to ${shown(value[i] + rise[i], i)}` : ""}` +
      `<br>${place(start[i])} to ${place(end[i])}<br>${counted(last[i] - first[i] + 1, "record")}`,
  );
  // The pointer finds the nearest of these hidden marks, which lie on the band's edges as well as on the line.
  const marks = pieces.flatMap((piece, i) =>
    [0, 0.5, 1].flatMap((share) =>
      [piece.low, piece.value, piece.high].map((y) => [
        place(piece.start + share * (piece.end - piece.start)),
        y + share * piece.rise,
        text[i],
      ]),
    ),
  );
  const [x, y, hovertext] = [0, 1, 2].map((column) => marks.map((mark) => mark[column]));
  const hidden = { x, y, hovertext, mode: "lines", line: { width: 0 }, hoverinfo: "text" };
  const xaxis = { ...axis(figure.timed ? "time (UTC)" : "position"), type: figure.timed ? "date" : "linear" };
  return {
    traces: [...bandTraces(pieces, figure.timed ? longSilence(figure.columns) : Infinity, place), hidden],
    layout: { xaxis, yaxis: axis(figure.value_name), hoverdistance: -1 },
    legend: `The line is the ${figure.line_name}, and the band is ${figure.band_name}.`,
  };
}

// A gap between pieces that is far longer than the usual one between records.
function longSilence({ first, last, start, end }) {
  const gaps = start.flatMap((_, i) => [(end[i] - start[i]) / (last[i] - first[i]), start[i + 1] - end[i]]);
  const sorted = Float64Array.from(gaps.filter((gap) => gap > 0 && gap < Infinity)).sort();
  return sorted.length ? 10 * sorted[(sorted.length - 1) >> 1] : Infinity;
}

function piecesTable(figure) {
  const { first, last, value, low, high, rise, start, end } = figure.columns;
  const shown = (mode) => (y, i) => number(y, high[i] - low[i], mode);
  return [
    { name: "first", values: first },
    { name: "last", values: last },
    ...(figure.timed ? [timeColumn("from", start), timeColumn("to", end)] : []),
    { name: figure.line_name, values: value, shown: shown() },
    ...(rise.some(Boolean) ? [{ name: "rise", values: rise, shown: shown() }] : []),
    { name: "band from", values: low, shown: shown("floor") },
    { name: "band to", values: high, shown: shown("ceil") },
  ];
}

function dotsChart({ columns: { x, y, name }, axes }) {
  const [across, up] = axes.map((title) => inert(title));
  const text = x.map(
    (_, i) => `${name.length ? `${inert(name[i])}<br>` : ""}${across}: ${number(x[i])}<br>${up}: ${number(y[i])}`,
  );
  const marker = { color: colour("accent"), size: x.length > 1000 ? 3 : 5 };
  return {
    traces: [{ x, y, text, marker, mode: "markers", hoverinfo: "text" }],
    layout: { xaxis: axis(axes[0]), yaxis: axis(axes[1]) },
  };
}

const dotsTable = ({ columns: { x, y, name }, axes }) => [
  { name: axes[0], values: x },
  { name: axes[1], values: y },
  ...(name.length ? [{ name: "name", values: name }] : []),
];

// The bars lie, with their names above them, so that long names fit on a phone.
function barsChart({ columns: { name, value, record }, value_name }) {
  const y = name.map((_, i) => i); // These are not the names, which may repeat or look like dates.
  const hovertext = y.map(
    (i) => `${inert(name[i])}<br>${inert(value_name)}: ${number(value[i])}${carriedLines(record?.[i])}`,
  );
  const label = (i) => ({
    text: inert(name[i], 42),
    x: 0,
    xref: "paper",
    y: i - 0.2,
    xanchor: "left",
    yanchor: "bottom",
    showarrow: false,
  });
  return {
    traces: [
      {
        type: "bar",
        orientation: "h",
        width: 0.4,
        x: value,
        y,
        hovertext,
        hoverinfo: "text",
        marker: { color: colour("accent") },
      },
    ],
    layout: {
      xaxis: { ...axis(value_name), rangemode: value.some((one) => one < 0) ? "normal" : "nonnegative" },
      yaxis: { visible: false, range: [y.length - 0.6, -0.8] },
      annotations: y.map(label),
    },
    height: 70 + 36 * y.length,
  };
}

const barsTable = ({ columns, value_name }) => [
  { name: "name", values: columns.name },
  { name: value_name, values: columns.value },
  ...carriedColumns(columns.record),
];

const KINDS = {
  pieces: { chart: piecesChart, table: piecesTable },
  balls: { chart: ballsChart, table: ballsTable },
  dots: { chart: dotsChart, table: dotsTable },
  bars: { chart: barsChart, table: barsTable },
};

const ARROWS = { ArrowLeft: [-0.25, 0], ArrowRight: [0.25, 0], ArrowUp: [0, 0.25], ArrowDown: [0, -0.25] };

// One figure. Its zoom is four edges, or null, and belongs to the address: `onZoom` is called to change it.
class Picture {
  #title = element("h4");
  #plot = element("div", { className: "plot", tabIndex: 0, role: "img", onkeydown: (event) => this.#press(event) });
  #note = element("figcaption");
  #table;
  #onZoom;
  #drawn;

  constructor(file, onZoom) {
    this.#table = new Table("Numbers", file);
    this.#onZoom = onZoom;
    const tools = [
      button("+", "Zoom in on the figure", () => this.#move(0.5)),
      button("−", "Zoom out of the figure", () => this.#move(2)),
    ];
    const head = element(
      "div",
      { className: "row tools" },
      this.#title,
      ...tools,
      button("Reset", "Reset the figure", () => onZoom(null)),
    );
    this.node = element("figure", {}, head, this.#plot, this.#note, this.#table.node);
  }

  draw(figure, zoom, outline) {
    const plot = this.#plot;
    const wanted = JSON.stringify([figure, zoom, plot.clientWidth, colour("card")]);
    if (wanted === this.#drawn || !plot.clientWidth) return;
    plot.classList.toggle("balls", figure.kind === "balls");
    const aspect = (plot.clientHeight - 50) / (plot.clientWidth - 70); // The axes take about so many pixels.
    const { traces, layout, legend, height } = KINDS[figure.kind].chart(figure, outline, aspect);
    this.#title.textContent = figure.title;
    say(this.#note, [legend, figure.note].filter(Boolean).join(" "));
    this.#table.show(() => KINDS[figure.kind].table(figure));
    plot.ariaLabel = `${figure.title || "A figure"}. Plus and minus zoom, the arrows move, and 0 resets.`;
    plot.style.height = height ? `${height}px` : "";
    if (zoom) [layout.xaxis.range, layout.yaxis.range] = [zoom.slice(0, 2), zoom.slice(2)];
    if (zoom) layout.yaxis.constrain = "range";
    const dragmode = matchMedia("(pointer: coarse)").matches ? false : "zoom"; // A swipe must scroll the page.
    const margin = { l: 12, r: 12, t: 8, b: 40 };
    Plotly.react(
      plot,
      traces,
      { ...look(plot), margin, dragmode, ...layout },
      { displayModeBar: false, doubleClick: false, showTips: false },
    );
    if (!this.#drawn) {
      plot.on("plotly_relayout", () => this.#onZoom([...plot.layout.xaxis.range, ...plot.layout.yaxis.range]));
      plot.on("plotly_doubleclick", () => this.#onZoom(null));
    }
    this.#drawn = wanted;
  }

  remove() {
    Plotly.purge(this.#plot);
    this.node.remove();
  }

  #press(event) {
    if (!isPlainKey(event)) return;
    if (event.key === "0") this.#onZoom(null);
    else if (event.key in ZOOM_KEYS) this.#move(ZOOM_KEYS[event.key]);
    else if (event.key in ARROWS) this.#move(1, ARROWS[event.key]);
    else return;
    event.preventDefault();
  }

  #move(factor, shifts = [0, 0]) {
    const moved = ({ type, range }, i) =>
      type === "date"
        ? scaled(range.map(parsedMoment), factor, shifts[i]).map(moment)
        : scaled(range.map(Number), factor, shifts[i]);
    this.#onZoom([this.#plot.layout.xaxis, this.#plot.layout.yaxis].flatMap(moved));
  }
}
