// Numbers and times as people read them. A number has the digits that its error calls for, and a bound stays true.
"use strict";

const plain = (value) => value === 0 || (Math.abs(value) >= 1e-6 && Math.abs(value) < 1e18);

// All of a number's digits.
function exact(value) {
  if (!plain(value)) return value.toExponential();
  const [whole, fraction] = String(value).split(".");
  return whole.replace(/\B(?=(\d{3})+$)/g, ",") + (fraction ? `.${fraction}` : "");
}

// A number to three digits of `error`, but never coarser than whole units. `roundingMode` is one of Intl's.
function rounded(value, error, roundingMode = "halfExpand") {
  if (!(error > 0 && error < Infinity) || value === 0) return exact(value);
  const last = Math.min(Math.floor(Math.log10(error)) - 2, plain(value) ? 0 : Infinity);
  const maximumSignificantDigits = clamp(Math.floor(Math.log10(Math.abs(value))) - last + 1, 1, 17);
  const notation = plain(value) ? "standard" : "scientific";
  return value.toLocaleString("en-US", { maximumSignificantDigits, roundingMode, notation }).replace("E", "e");
}

// A number whose error is not stated. A short one is kept whole, and a long one, which was computed, is cut.
function number(value, error = Math.abs(value) * 1e-5, roundingMode = undefined) {
  if (value === null) return "";
  return Number(value.toPrecision(13)) === value ? exact(value) : rounded(value, error, roundingMode);
}

function between(low, high) {
  if (low === high) return exact(low);
  return `${number(low, high - low, "floor")} to ${number(high, high - low, "ceil")}`;
}

// Bounds on a mean always differ by their rounding, which is not worth showing beside the spread of the values.
function meanBetween(low, high, spread) {
  if (high - low > Math.max(spread * 1e-6, Math.abs(high) * 1e-12)) return between(low, high);
  return rounded(Number((low / 2 + high / 2).toPrecision(15)), spread / 10);
}

const counted = (count, noun) => `${exact(count)} ${noun}${count === 1 || noun === "series" ? "" : "s"}`;

// A time in UTC as text. Plotly would shift a number into the browser's time zone.
const moment = (milliseconds) =>
  new Date(milliseconds)
    .toISOString()
    .replace("T", " ")
    .replace(/(\.000)?Z/, "");

function period(start, end) {
  const [from, until] = [moment(start), moment(end)];
  return from === until ? from : `${from} to ${until.slice(0, 10) === from.slice(0, 10) ? until.slice(11) : until}`;
}

// The milliseconds of a time such as "2026-03-01 12:00", which is in UTC unless it names a zone, or else NaN.
function parsedMoment(text) {
  const found = /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d(?:\.\d+)?)?))? ?(Z|[+-]\d\d:\d\d)?$/.exec(
    text?.trim() ?? "",
  );
  const time = found ? Date.parse(`${found[1]}T${found[2] ?? "00:00"}${found[3] ?? "Z"}`) : NaN;
  return time >= EARLIEST && time <= LATEST ? time : NaN;
}

const [EARLIEST, LATEST] = [Date.UTC(1700, 0, 2), Date.UTC(2199, 11, 31)];

function duration(seconds) {
  const [size, unit] = [
    [86400, "d"],
    [3600, "h"],
    [60, "min"],
  ].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.floor(seconds / size)} ${unit}`;
}
