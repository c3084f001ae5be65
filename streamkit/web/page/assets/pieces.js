// Histograms and segments: a line inside a band.
"use strict";

function piecesChart(figure) {
  const { first, last, value, low, high, rise, start = first, end = last } = figure.columns;
  const place = figure.timed ? moment : (position) => position;
  const silence = figure.timed ? longSilence(figure.columns) : Infinity;
  const line = { x: [], y: [], text: [] };
  const band = { x: [], y: [] };
  const lone = { x: [], y: [] };
  let lower = [];
  const add = (trace, x, y) => (trace.x.push(x), trace.y.push(y));

  for (let i = 0; i < value.length; i++) {
    const [from, to] = [place(start[i]), place(end[i])];
    const text =
      `${inert(figure.line_name)}: ${number(value[i])}${rise[i] ? ` to ${number(value[i] + rise[i])}` : ""}` +
      `<br>${inert(figure.band_name)}: ${number(low[i])} to ${number(high[i])}${rise[i] ? " at the start" : ""}` +
      `<br>${from} to ${to}<br>${counted(last[i] - first[i] + 1, "record")}`;
    add(line, from, value[i]);
    add(line, to, value[i] + rise[i]);
    line.text.push(text, text);
    add(band, from, high[i]);
    add(band, to, high[i] + rise[i]);
    lower.push([from, low[i]], [to, low[i] + rise[i]]);
    if (i + 1 < value.length && start[i + 1] - end[i] <= silence) continue;
    // Nothing is drawn across a silence, so an instant between two of them needs a dot.
    if (lower[0][0] === to) add(lone, to, value[i]);
    for (const [x, y] of lower.reverse()) add(band, x, y);
    lower = [];
    add(band, null, null);
    add(line, null, null);
    line.text.push("");
  }

  const accent = colour("accent");
  const traces = [
    { ...band, name: inert(figure.band_name), mode: "none", fill: "toself", fillcolor: colour("soft"), hoverinfo: "skip" },
    { ...line, name: inert(figure.line_name), mode: "lines", line: { color: accent, width: 1.5 }, hoverinfo: "text" },
    { ...lone, mode: "markers", marker: { color: accent, size: 5 }, hoverinfo: "skip", showlegend: false },
  ];
  const xaxis = { ...axis(figure.timed ? "time (UTC)" : "position"), type: figure.timed ? "date" : "linear" };
  return { traces, layout: { xaxis, yaxis: axis(figure.value_name), hovermode: "x", hoverdistance: -1, showlegend: true } };
}

// A gap between pieces that is far longer than the usual one between records.
function longSilence({ first, last, start, end }) {
  const gaps = start.flatMap((_, i) => [(end[i] - start[i]) / (last[i] - first[i]), start[i + 1] - end[i]]);
  const sorted = Float64Array.from(gaps.filter((gap) => gap > 0 && gap < Infinity)).sort();
  return sorted.length ? 20 * sorted[(sorted.length - 1) >> 1] : Infinity;
}

function piecesTable(figure) {
  const { first, last, value, low, high, rise, start, end } = figure.columns;
  return [
    ["first", first],
    ["last", last],
    ...(figure.timed ? [["from (UTC)", start.map(moment)], ["to (UTC)", end.map(moment)]] : []),
    [figure.line_name, value],
    ...(rise.some(Boolean) ? [["rise", rise]] : []),
    ["band from", low],
    ["band to", high],
  ];
}

// The pieces of several views along one time axis, or null where that cannot be drawn.
function joinedPieces(views) {
  const figures = views.flatMap((view) => view.figures);
  const fits = (figure, i) =>
    figure.kind === "pieces" && figure.timed && (i === 0 || figures[i - 1].columns.end.at(-1) <= figure.columns.start[0]);
  if (figures.length < 2 || views.some((view) => view.figures.length > 1) || !figures.every(fits)) return null;
  const columns = Object.keys(figures[0].columns).map((name) => [name, figures.flatMap((figure) => figure.columns[name])]);
  const joined = { ...figures[0], columns: Object.fromEntries(columns) };
  return joined.columns.value.length <= 50_000 ? joined : null;
}
