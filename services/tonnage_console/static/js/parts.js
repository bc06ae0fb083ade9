// The parts from which screens are made: headings, sections, figures, tables, tags and panels.

import { here, screenAddress } from "./address.js";
import { h } from "./dom.js";
import { aligned, number } from "./format.js";

/** Return a screen's title, with a line that sums it up and any controls. */
export function heading(title, summary, ...controls) {
  return h("div.heading", h("h1", title), h("p.summary", summary), h("div.controls", controls));
}

/** Return a titled box. `aside` goes beside the title. */
export function section(title, aside, ...content) {
  const head = h("header", h("h2", title), aside && h("div.aside", aside));
  return h("section.box", { key: title, "aria-label": title }, head, content);
}

/** Return a large number with its label and a note. With `href`, it links to the detail. */
export function figure({ label, value, unit, note, mark, href }) {
  const amount = h("span.value", value, unit && h("span.unit", ` ${unit}`));
  return h(
    href ? "a.figure" : "div.figure",
    { href },
    h("span.label", mark, label),
    amount,
    h("span.note", note),
  );
}

/**
 * Return a table. A column has a `title`, a function `cell` of the row, and perhaps a `class` and a `hint`.
 *
 * `key` identifies a row, so that it keeps the focus as rows change. Columns that are false are left out.
 */
export function table(columns, rows, { key, isSelected = () => false }) {
  const shown = columns.filter(Boolean);
  const titles = shown.map((column) =>
    h("th", { scope: "col", class: column.class, title: column.hint }, column.title),
  );
  const line = (row) =>
    h(
      "tr",
      { key: key(row), class: isSelected(row) && "selected" },
      shown.map((column) => h("td", { class: column.class }, column.cell(row))),
    );
  return h("div.table", h("table", h("thead", h("tr", titles)), h("tbody", rows.map(line))));
}

/** Return a column of amounts, in which zero is drawn faintly. */
export function amountColumn(title, amount, { format = aligned, ...more } = {}) {
  const cell = (row) => h("span", { class: !amount(row) && "faint" }, format(amount(row)));
  return { title, cell, ...more, class: `number ${more.class ?? ""}` };
}

/** Return a column of whole numbers. */
export function countColumn(title, count, more = {}) {
  return amountColumn(title, count, { ...more, format: number });
}

/** Return a word in a frame. Its `tone` is "good", "warning", "bad" or "plain", each with its own sign. */
export function tag(tone, text, hint) {
  return h("span.tag", { "data-tone": tone, title: hint }, text);
}

/** Return a panel of details, which is open while the address has the parameter `name`. */
export function panel(name, { key, title, subtitle }, ...content) {
  const close = h(
    "a.close.icon",
    { href: here({ [name]: "" }), "aria-label": "Close", title: "Close (Esc)" },
    "×",
  );
  const head = h("header", h("div", h("h2", title), h("p.summary", subtitle)), close);
  return h("aside.panel", { key, tabindex: -1, "aria-label": title }, head, content);
}

/** Return a link to a node's details on the map. */
export function nodeLink(node) {
  return h("a", { href: screenAddress("fleet", { node }) }, node);
}
