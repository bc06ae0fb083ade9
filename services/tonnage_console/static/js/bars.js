// Bars whose parts are drawn to scale. Each kind of part has a pattern as well as a colour.

import { h } from "./dom.js";

/** Return a bar of `[kind, amount]` parts, in which `whole` is the full length. `marks` are drawn over it. */
export function bar(parts, whole, label, ...marks) {
  const drawn = parts
    .filter(([, amount]) => amount > 0)
    .map(([kind, amount]) =>
      h("span.fill", { key: kind, class: kind, style: { width: share(amount, whole) } }),
    );
  return h("div.bar", { role: "img", "aria-label": label, title: label }, drawn, marks);
}

/** Return a line across a bar, at `amount` of `whole`. */
export function mark(kind, amount, whole) {
  return h("span.mark", { key: kind, class: kind, style: { left: share(amount, whole) } });
}

/** Return an amount as a CSS percentage of a whole. */
export function share(amount, whole) {
  return `${whole > 0 ? Math.min(100, (100 * amount) / whole).toFixed(2) : 0}%`;
}

/** Return a small square in a kind's pattern. */
export function swatch(kind) {
  return h("span.swatch.fill", { class: kind, "aria-hidden": "true" });
}

/** Return a legend of `[kind, words]` entries. */
export function legend(entries) {
  return h(
    "ul.legend",
    entries.map(([kind, words]) => h("li", swatch(kind), words)),
  );
}
