// A series over time: its records or intervals inside their band of bounds, its extremes, and its numbers.
"use strict";

const recordsIn = ({ count_low, count_high }) =>
  count_low === count_high ? counted(count_low, "record") : `${exact(count_low)} to ${counted(count_high, "record")}`;

function extremeInWords(row, name) {
  const time = row[`${name}_time`];
  return `${name === "max" ? "Highest" : "Lowest"} ${between(row[`${name}_low`], row[`${name}_high`])}${time === null ? "" : ` at ${moment(time)}`}`;
}

const meanInWords = (row) => `Mean ${meanBetween(row.mean_low, row.mean_high, row.max_high - row.min_low)}`;

// An interval that cuts a stored run says little by itself, so the run's own figures are given for it.
function intervalMark(row, runs) {
  const words = (value) => {
    const own = row.count_low < row.count_high && runs ? touching(runs, row.start, row.end) : [];
    const isHigh = value >= (row.min_low + row.max_high) / 2;
    const told = own.length
      ? own.reduce((a, b) => ((isHigh ? b.max_high > a.max_high : b.min_low < a.min_low) ? b : a))
      : row;
    const extremes = (isHigh ? ["max", "min"] : ["min", "max"]).map((name) => extremeInWords(told, name));
    if (told.count_high === 1) extremes.splice(0, 2, extremes[0].replace(/^\w+ /, ""));
    const narrower = told !== row && (row.min_low > told.min_low || row.max_high < told.max_high);
    return [
      ...(narrower ? [`Here ${between(row.min_low, row.max_high)}`] : []),
      ...extremes,
      ...(told.count_high > 1 ? [meanInWords(told)] : []),
      `${recordsIn(told)}, ${period(told.start, told.end)}`,
    ];
  };
  const points = [
    [row.min_time, row.min_low],
    [row.max_time, row.max_high],
  ];
  return {
    start: row.start,
    end: row.end,
    low: row.min_low,
    high: row.max_high,
    value: row.mean_low / 2 + row.mean_high / 2,
    points,
    words,
  };
}

function recordMarks({ records: { time, value }, error, whole }) {
  // The extremes of the view can be known more exactly than the other records.
  const bounds = (i) => {
    const name = ["min", "max"].find(
      (name) => whole[`${name}_time`] === time[i] && time[i - 1] !== time[i] && time[i + 1] !== time[i],
    );
    return name ? [whole[`${name}_low`], whole[`${name}_high`]] : [value[i] - error, value[i] + error];
  };
  return time.map((at, i) => {
    const words = () => [between(...bounds(i)), moment(at)];
    return {
      start: at,
      end: at,
      low: value[i] - error,
      high: value[i] + error,
      value: value[i],
      points: [[at, value[i]]],
      words,
    };
  });
}

function timelineContent(view) {
  const marks = view.records ? recordMarks(view) : view.intervals.map((row) => intervalMark(row, view.runs));
  // An interval with one record at a known time is drawn there, and not across its whole width.
  const piece = (mark, i) => {
    const row = view.records ? {} : view.intervals[i];
    const at = row.count_high === 1 ? (row.max_time ?? row.min_time) : null;
    return at === null ? mark : { ...mark, start: at, end: at };
  };
  const widest = marks.reduce((most, mark) => Math.max(most, mark.end - mark.start), 0);
  const traces = () => {
    const [band, line, lone] = bandTraces(
      marks.map(piece),
      Math.max(view.silence, 2 * Math.min(widest, view.silence)),
      moment,
    );
    const dotted = view.records && marks.length <= 200 ? { mode: "lines+markers", marker: lone.marker } : {};
    return [band, { ...line, ...dotted }, lone];
  };
  return { marks, traces };
}

// Where an extreme has no known time, it lies in the first interval that surely has it, or else in those that may.
function statedExtreme({ whole, intervals, runs }, name, range) {
  if (whole[`${name}_time`] !== null) return extremeInWords(whole, name);
  const could = (row) => (name === "max" ? row.max_high >= whole.max_low : row.min_low <= whole.min_high);
  const inside = (row) => !range || (range[0] <= row.start && row.end <= range[1]);
  const reaches = (row) => (name === "max" ? row.max_low >= whole.max_high : row.min_high <= whole.min_low);
  const sure = (runs ?? intervals).find((row) => row.count_low > 0 && inside(row) && reaches(row));
  const lists = (sure ? [[sure]] : [intervals, runs ?? []])
    .map((rows) => rows.filter(could))
    .filter((rows) => rows.length);
  const start = Math.max(range?.[0] ?? -Infinity, ...lists.map((rows) => rows[0].start));
  const end = Math.min(range?.[1] ?? Infinity, ...lists.map((rows) => rows.at(-1).end));
  return `${extremeInWords(whole, name)} ${moment(start) === moment(end) ? "at" : "within"} ${period(start, end)}`;
}

function timelineLegend({ records, error, coarse }) {
  if (records)
    return error ? `Every record, within ${number(error, error, "ceil")} of its true value.` : "Every record, exactly.";
  const limit = coarse ? " This report holds no finer detail; streamkit serve shows all that is stored." : "";
  return `Every record lies inside the band. The line is the middle of the bounds on the mean.${limit}`;
}

function timelineTable({ records, error, runs, intervals }) {
  if (records) {
    const values = { name: "value", values: records.value, shown: (value) => number(value, error) };
    return [timeColumn("time", records.time), values, { name: "error", values: records.time.map(() => error) }];
  }
  const rows = runs ?? intervals;
  const of = (name) => rows.map((row) => row[name]);
  const bounds = (figure) =>
    ["low", "high"].map((side) => {
      const error = (row) =>
        Math.max(
          row[`${figure}_high`] - row[`${figure}_low`],
          figure === "mean" ? (row.max_high - row.min_low) / 10 : 0,
        );
      const shown = (value, i) => number(value, error(rows[i]), side === "low" ? "floor" : "ceil");
      return { name: `${figure} ${side}`, values: of(`${figure}_${side}`), shown };
    });
  const times = ["min", "max"].map((name) => timeColumn(`${name} time`, of(`${name}_time`)));
  return [
    timeColumn("from", of("start")),
    timeColumn("until", of("end")),
    ...["count", "min", "max", "mean"].flatMap(bounds),
    ...times,
  ];
}

// A card's plot over time, with the extremes above it and the table below.
class Timeline {
  #figures = element("ul", { className: "extremes" });
  #legend = element("figcaption");
  #table;
  #shown;

  constructor(axis, name) {
    this.chart = new TimeChart(axis, name);
    this.#table = new Table("Numbers", name);
    this.node = element("figure", { hidden: true }, this.#figures, this.chart.node, this.#legend, this.#table.node);
  }

  show(view, range, steady) {
    const wanted = JSON.stringify([view.whole, view.intervals, view.records, range]);
    if (wanted === this.#shown) return;
    this.#shown = wanted;
    const { whole } = view;
    const facts = whole
      ? [statedExtreme(view, "max", range), statedExtreme(view, "min", range), meanInWords(whole), recordsIn(whole)]
      : [];
    this.#state(whole ? facts : ["There is no record in this time."], whole ? timelineLegend(view) : "");
    this.chart.take(timelineContent(view), steady);
    this.#table.show(() => timelineTable(view));
  }

  // A line for each bar of a type's plot, such as the shares of novel records, from window to window.
  showTrend({ names, values, start, end, value_name }, steady) {
    const marks = start.map((_, i) => {
      const own = values.map((line) => line[i]);
      const words = (value) => [
        ...names
          .map((name, n) => [own[n], `${name}: ${number(own[n], own[n] / 10)}`])
          .sort((a, b) => (b[0] === value) - (a[0] === value))
          .map(([, text]) => text),
        period(start[i], end[i]),
      ];
      return {
        start: start[i],
        end: end[i],
        low: Math.min(0, ...own),
        high: Math.max(...own),
        points: own.map((value) => [null, value]),
        words,
      };
    });
    const trace = (line, n) => {
      const [, drawn] = bandTraces(
        marks.map((mark, i) => ({ ...mark, value: line[i] })),
        0,
        moment,
      );
      return { ...drawn, line: { color: colour(`line${n}`), width: 2 } };
    };
    this.#state(names, `In each window: ${value_name}.`);
    [...this.#figures.children].forEach((item, n) => (item.style.borderLeft = `12px solid var(--line${n})`));
    this.#figures.classList.add("keyed");
    this.chart.take({ marks, traces: () => values.map(trace) }, steady);
    this.#table.show(() => [
      timeColumn("from", start),
      timeColumn("until", end),
      ...names.map((name, n) => ({ name, values: values[n] })),
    ]);
  }

  #state(facts, legend) {
    this.node.hidden = false;
    while (this.#figures.children.length < facts.length) this.#figures.append(element("li"));
    [...this.#figures.children].forEach((item, i) => say(item, facts[i]));
    say(this.#legend, legend);
  }
}
