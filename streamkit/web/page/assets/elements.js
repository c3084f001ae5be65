// Small helpers. Users' text enters the page only through `element` and `inert`, so it never becomes markup.
"use strict";

const byId = (id) => document.getElementById(id);

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

// Plotly reads a subset of HTML in its labels, and templates in its hover texts.
function inert(text, longest = 120) {
  const letters = [...String(text)];
  const shown = letters.length > longest ? `${letters.slice(0, longest - 1).join("")}…` : letters.join("");
  return shown.replace(/[&<>%$]/g, (letter) => `&#${letter.charCodeAt(0)};`);
}

const DIGITS = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 7 });

function number(value) {
  if (value === null) return "";
  if (Number.isSafeInteger(value)) return value.toLocaleString("en-US");
  return Math.abs(value) < 1e-5 || Math.abs(value) > 1e15 ? value.toExponential(5) : DIGITS.format(value);
}

const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

// As text, since Plotly would shift a number into the browser's time zone.
const moment = (milliseconds) => new Date(milliseconds).toISOString().replace("T", " ").replace(/(\.000)?Z/, "");

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
