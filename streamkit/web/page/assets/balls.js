// Centers and clusters, each with the outline of its radius.
"use strict";

const EARTH_RADIUS = 6_371_008.8;
const DEGREE = Math.PI / 180;
const TURN = Array.from({ length: 97 }, (_, step) => (step / 96) * 2 * Math.PI);

// Outlines around the origin, of radius 1.
const SHAPES = {
  circle: TURN.map((angle) => [Math.cos(angle), Math.sin(angle)]),
  diamond: [[1, 0], [0, 1], [-1, 0], [0, -1], [1, 0]],
  square: [[1, 1], [-1, 1], [-1, -1], [1, -1], [1, 1]],
  interval: [[-1, 0], [1, 0]],
};

// The places at a distance from one on a sphere, as longitudes and latitudes. The line breaks at the map's edge.
function cap(longitude, latitude, metres, west) {
  const [sin, cos] = [Math.sin(latitude * DEGREE), Math.cos(latitude * DEGREE)];
  const arc = metres / EARTH_RADIUS;
  const points = [];
  for (const bearing of TURN) {
    const north = Math.sin(arc) * Math.cos(bearing);
    const height = Math.max(-1, Math.min(1, sin * Math.cos(arc) + cos * north));
    const east = Math.atan2(Math.sin(bearing) * Math.sin(arc), cos * Math.cos(arc) - sin * north) / DEGREE;
    const x = ((longitude + east - west + 720) % 360) + west;
    const y = Math.asin(height) / DEGREE;
    const [lastX, lastY] = points.at(-1) ?? [x, y];
    if (Math.abs(x - lastX) > 180) {
      const [exit, entry] = x < lastX ? [west + 360, west] : [west, west + 360];
      const crossing = lastY + (y - lastY) * ((exit - lastX) / (exit - lastX + x - entry) || 0);
      points.push([exit, crossing], [null, null], [entry, crossing]);
    }
    points.push([x, y]);
  }
  return points;
}

function ballsChart(figure) {
  const { x, y, reach, records, radius, name, point } = figure.columns;
  const outline = (i) =>
    figure.shape === "cap"
      ? cap(x[i], y[i], reach[i], figure.west)
      : SHAPES[figure.shape].map(([across, up]) => [x[i] + across * reach[i], y[i] + up * reach[i]]);
  const path = figure.shape ? x.flatMap((_, i) => (reach[i] > 0 ? [...outline(i), [null, null]] : [])) : [];
  const [least, largest] = x.length > 200 ? [4, 12] : [7, 22];
  const traces = [
    {
      x: path.map((place) => place[0]),
      y: path.map((place) => place[1]),
      name: "radius",
      mode: "lines",
      line: { color: colour("edge"), width: 1 },
      fill: ["cap", "interval"].includes(figure.shape) ? "none" : "toself",
      fillcolor: colour("faint"),
      hoverinfo: "skip",
    },
    {
      x,
      y,
      name: "center, larger with more records",
      mode: "markers",
      marker: {
        size: records.map((count) => least + (largest - least) * Math.sqrt(count / (records[0] || 1))),
        color: colour("accent"),
        opacity: 0.85,
        line: { color: colour("card"), width: 1 },
      },
      text: x.map((_, i) => `${inert(name[i])}<br>${point[i]}<br>${counted(records[i], "record")}, radius ${number(radius[i])}`),
      hoverinfo: "text",
    },
  ];
  const [xaxis, yaxis] = figure.axes.map(axis);
  if (figure.shape !== "interval") Object.assign(yaxis, { scaleanchor: "x", scaleratio: figure.shape === "cap" ? stretch(y) : 1 });
  if (figure.shape === "cap") keepOnEarth(xaxis, yaxis, figure.west);
  return { traces, layout: { xaxis, yaxis, showlegend: true } };
}

// Away from the equator a degree of latitude is longer than one of longitude. A map of the world is left square.
function stretch(latitudes) {
  const [south, north] = [Math.min(...latitudes), Math.max(...latitudes)];
  return north - south > 40 ? 1 : 1 / Math.max(0.1, Math.cos(((south + north) / 2) * DEGREE));
}

function keepOnEarth(xaxis, yaxis, west) {
  Object.assign(xaxis, { ticksuffix: "°", constrain: "domain", minallowed: west - 5, maxallowed: west + 365 });
  Object.assign(yaxis, { ticksuffix: "°", constrain: "domain", minallowed: -95, maxallowed: 95 });
}

function ballsTable({ columns }) {
  return [["name", columns.name], ["records", columns.records], ["radius", columns.radius], ["point", columns.point]];
}
