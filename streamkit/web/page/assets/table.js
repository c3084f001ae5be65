// The numbers behind a plot: a table that sorts, pages and downloads as CSV.
"use strict";

const PAGE_ROWS = 15;
const NATURAL = new Intl.Collator("en", { numeric: true }).compare;

// A spreadsheet would run text that begins like a formula.
function csvCell(value) {
  if (typeof value !== "string") return String(value ?? "");
  return `"${value.replace(/^[=+\-@\t\r]/, "'$&").replaceAll('"', '""')}"`;
}

// A column is { name, values, shown }, where `shown` turns a value into text, and is `number` by default.
const timeColumn = (name, times) => ({
  name: `${name} (UTC)`,
  values: times.map((time) => (time === null ? null : moment(time))),
});

// Columns for the fields that some records carry.
function carriedColumns(records = []) {
  const names = new Set(records.flatMap(Object.keys));
  return [...names].map((name) => ({
    name,
    values: records.map((record) => (Object.hasOwn(record, name) ? record[name] : null)),
    shown: exact,
  }));
}

// A table under a plot. It keeps its order, its page and the focus when new numbers come.
class Table {
  #make = () => [];
  #columns = [];
  #order = [];
  #sorted = { by: null, sign: 1 };
  #page = 0;
  #file;

  #head = element("tr");
  #body = element("tbody");
  #place = element("span", { className: "quiet" });
  #previous = button("‹", "Previous page", () => this.#turn(-1));
  #next = button("›", "Next page", () => this.#turn(1));

  constructor(title, file) {
    this.#file = file;
    const table = element(
      "div",
      { className: "table", tabIndex: 0 },
      element("table", {}, element("thead", {}, this.#head), this.#body),
    );
    const download = button("Download CSV", null, () => this.#download());
    const pager = element("div", { className: "row" }, this.#previous, this.#next, this.#place, download);
    this.node = element(
      "details",
      { ontoggle: () => this.show(this.#make) },
      element("summary", {}, title),
      table,
      pager,
    );
  }

  // `make` gives the columns, and is called only while the table is open.
  show(make) {
    this.#make = make;
    if (!this.node.open) return;
    const names = (columns) => JSON.stringify(columns.map(({ name }) => name));
    const before = names(this.#columns);
    this.#columns = make();
    if (names(this.#columns) !== before) {
      const header = ({ name }, place) =>
        element(
          "th",
          {},
          button(shortened(name, 40), null, () => this.#sortBy(place)),
        );
      this.#head.replaceChildren(...this.#columns.map(header));
      this.#sorted = { by: null, sign: 1 };
    }
    this.#sort();
  }

  #sortBy(place) {
    this.#sorted = { by: place, sign: this.#sorted.by === place ? -this.#sorted.sign : 1 };
    this.#page = 0;
    this.#sort();
  }

  #sort() {
    const { by, sign } = this.#sorted;
    const values = this.#columns[by ?? 0].values;
    const compare = (a, b) => (typeof a === "number" && typeof b === "number" ? a - b : NATURAL(String(a), String(b)));
    this.#order = values.map((_, i) => i);
    if (by !== null)
      this.#order.sort((a, b) => (values[a] === null) - (values[b] === null) || sign * compare(values[a], values[b]));
    [...this.#head.children].forEach(
      (cell, place) => (cell.ariaSort = place === by ? (sign > 0 ? "ascending" : "descending") : null),
    );
    this.#turn(0);
  }

  #turn(by) {
    const count = this.#order.length;
    const last = Math.max(0, Math.ceil(count / PAGE_ROWS) - 1);
    this.#page = clamp(this.#page + by, 0, last);
    const first = this.#page * PAGE_ROWS;
    const shown = this.#order.slice(first, first + PAGE_ROWS);
    const cell =
      (i) =>
      ({ values, shown = (value) => number(value) }) =>
        typeof values[i] === "number"
          ? element("td", { className: "number" }, shown(values[i], i))
          : element("td", { className: values[i]?.length > 48 ? "long" : "" }, values[i]);
    const rows = element("tbody", {}, ...shown.map((i) => element("tr", {}, ...this.#columns.map(cell(i)))));
    if (!rows.isEqualNode(this.#body)) this.#body.replaceChildren(...rows.children);
    say(
      this.#place,
      count ? `${exact(first + 1)} to ${exact(first + shown.length)} of ${counted(count, "row")}` : "No rows",
    );
    this.#previous.ariaDisabled = this.#page === 0;
    this.#next.ariaDisabled = this.#page === last;
  }

  #download() {
    const rows = [
      this.#columns.map(({ name }) => name),
      ...this.#order.map((i) => this.#columns.map(({ values }) => values[i])),
    ];
    const text = `\ufeff${rows.map((row) => `${row.map(csvCell).join(",")}\r\n`).join("")}`; // The mark tells Excel that it is UTF-8.
    const href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
    element("a", { href, download: `${this.#file.replace(/[^\p{L}\p{N}]+/gu, "-").slice(-80)}.csv` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }
}
