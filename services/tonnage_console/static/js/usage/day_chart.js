// Card-hours as a column for each day, in which the used part stands inside the granted.

import { share } from "../bars.js";
import { h, svg } from "../dom.js";
import { number } from "../format.js";
import { shortDay } from "./days.js";

const MAX_LABELS = 8;

/** Draw the large chart, with its axes. `byDay` maps a day to its `granted` and `used`. */
export function dayChart(days, byDay) {
  const ticks = axisTicks(mostGranted(byDay));
  const top = ticks.at(-1);
  const every = Math.ceil(days.length / MAX_LABELS);
  const column = (day, index) => {
    const { granted = 0, used = null } = byDay.get(day) ?? {};
    const use = used === null ? "none measured" : `${number(used)} used`;
    const title = `${shortDay(day)}: ${number(granted)} card-hours granted, ${use}`;
    const fill = (kind, hours) =>
      hours > 0 && h("span.fill", { key: kind, class: kind, style: { height: share(hours, top) } });
    const label = (days.length - 1 - index) % every === 0 && h("span.day", shortDay(day));
    return h(
      "li",
      { key: day, title, "aria-label": title },
      fill("held", granted),
      fill("granted", used),
      label,
    );
  };
  const line = (tick) => h("span.tick", { style: { bottom: share(tick, top) } }, h("span", number(tick)));
  return h(
    "div.day-chart",
    h("div.ticks", { "aria-hidden": "true" }, ticks.map(line)),
    h("ol", days.map(column)),
  );
}

/** Draw the same columns small, for a table's row. */
export function dayStrip(days, byDay) {
  const top = mostGranted(byDay) || 1;
  const columns = (amount) =>
    days
      .map((day, index) => `M${index} 1h.8v-${((byDay.get(day)?.[amount] ?? 0) / top).toFixed(3)}h-.8z`)
      .join("");
  const frame = { viewBox: `0 0 ${days.length} 1`, preserveAspectRatio: "none", "aria-hidden": "true" };
  return svg(
    "svg.day-strip",
    frame,
    svg("path.held", { d: columns("granted") }),
    svg("path.granted", { d: columns("used") }),
  );
}

function mostGranted(byDay) {
  return Math.max(0, ...Array.from(byDay.values(), ({ granted }) => granted));
}

/** Return a few round numbers from 0 to at least `most`. */
function axisTicks(most) {
  const rough = (most || 1) / 4;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max(0.01, power * [1, 2, 5, 10].find((factor) => power * factor >= rough));
  return Array.from({ length: Math.ceil((most || 1) / step) + 1 }, (_, index) => index * step);
}
