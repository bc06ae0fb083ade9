// The card-hours that were granted and used, day by day, for each namespace, queue or model.

import { go, here, parameter } from "../address.js";
import { viewAddress } from "../api.js";
import { legend, swatch } from "../bars.js";
import { choices } from "../controls.js";
import { h } from "../dom.js";
import { counted, firstNames, number, percent, sum } from "../format.js";
import { read } from "../live.js";
import { amountColumn, figure, section, table } from "../parts.js";
import { empty, whenRead } from "../states.js";
import { dayChart, dayStrip } from "./day_chart.js";
import { USUAL_DAYS, chosenRange, daysToDraw, shortDay } from "./days.js";

const DIMENSIONS = { namespace: "Namespace", queue: "Queue", model: "Model" };
const MAX_ROWS = 100;
const OF_MEASURED = "In percent of the card-hours whose use was measured";

/** Return this part of the Usage screen: its `summary`, its `download` link and its `content`. */
export function cardHours() {
  const by = Object.hasOwn(DIMENSIONS, parameter("by")) ? parameter("by") : "namespace";
  const query = { ...chosenRange(), by: `day,${by}` };
  const reading = read("usage", viewAddress("usage", { query }), { seconds: 15 });
  const csv = { href: viewAddress("usage", { query: { ...query, as: "csv" } }), download: true };
  return {
    summary:
      reading.data && `${shortDay(reading.data.firstDay)} to ${shortDay(reading.data.lastDay)}, in UTC`,
    download: reading.data && h("a.button", csv, "Download CSV"),
    content: [toolbar(query, by), whenRead(reading, report)],
  };
}

function toolbar(range, by) {
  const isCustom = Boolean(parameter("from") || parameter("to"));
  const lengths = [7, USUAL_DAYS, 90, 365].map((days) => ({
    text: `${days} days`,
    changes: { days: days === USUAL_DAYS ? "" : days, from: "", to: "" },
    isCurrent: !isCustom && days === (Number(parameter("days")) || USUAL_DAYS),
  }));
  const date = (name, label) => {
    const onchange = ({ target }) =>
      target.value &&
      go(here({ from: range.from, to: range.to, days: "", [name]: target.value }), { replace: isCustom });
    return h("input", { key: name, type: "date", value: range[name], "aria-label": label, onchange });
  };
  const dimensions = Object.entries(DIMENSIONS).map(([name, text]) => ({
    text,
    changes: { by: name, only: "" },
    isCurrent: name === by,
  }));
  const dates = h(
    "div.controls",
    choices("Range", lengths),
    date("from", "First day"),
    date("to", "Last day"),
  );
  return h("div.toolbar", dates, choices("Divide by", dimensions));
}

function report(answer) {
  if (!answer.rows.length) {
    return [
      h("div.box", empty("No card-hours in these days", "Hours are added while pods hold cards.")),
      caveats(answer),
    ];
  }
  const by = answer.by.find((dimension) => dimension !== "day");
  const days = daysToDraw(answer);
  const groups = Array.from(
    Map.groupBy(answer.rows, (row) => row[by] || "(none)"),
    ([name, rows]) => ({ name, ...summed(rows) }),
  );
  groups.sort((a, b) => b.granted - a.granted);
  const shown = groups.find(({ name }) => name === parameter("only")) ?? summed(answer.rows);
  const aside = [
    shown.name && h("a", { href: here({ only: "" }) }, "Show all"),
    legend([
      ["held", "Granted"],
      ["granted", "Used"],
    ]),
  ];
  const head = h(
    "header",
    h("h2", `Card-hours a day${shown.name ? `: ${shown.name}` : ""}`),
    h("div.aside", aside),
  );
  return [
    h("section.box", { "aria-label": "Card-hours a day" }, figures(shown), head, dayChart(days, shown.byDay)),
    breakdown(groups, days, by),
    caveats(answer),
  ];
}

/** Return the rows' totals, with the same totals `byDay`. An amount that was never measured is null. */
function summed(rows) {
  const byDay = Array.from(
    Map.groupBy(rows, ({ day }) => day),
    ([day, all]) => [day, totals(all)],
  );
  return { ...totals(rows), byDay: new Map(byDay) };
}

function totals(rows) {
  const total = (name) =>
    rows.some((row) => row[name] !== null) ? sum(rows, (row) => row[name] ?? 0) : null;
  return Object.fromEntries(["granted", "measured", "used", "memoryUsed"].map((name) => [name, total(name)]));
}

function figures({ granted, measured, used, memoryUsed, byDay }) {
  const hours = (label, amount, note, mark) =>
    figure({ label, value: number(amount), unit: amount !== null && "card-hours", note, mark });
  const ofMeasured = (amount) =>
    amount === null ? "not measured" : `${percent(amount, measured)} of what was measured`;
  return h(
    "div.figures.ruled",
    hours("Granted", granted, `on ${counted(byDay.size, "day")}`, swatch("held")),
    hours("Compute used", used, ofMeasured(used), swatch("granted")),
    hours("Memory used", memoryUsed, ofMeasured(memoryUsed)),
    hours("Measured", measured, `${percent(measured, granted)} of what was granted`),
  );
}

function breakdown(groups, days, by) {
  const rows = groups.slice(0, MAX_ROWS);
  const all = sum(groups, ({ granted }) => granted);
  const isSelected = ({ name }) => name === parameter("only");
  const name = (row) =>
    h("a.row", { href: here({ only: isSelected(row) ? "" : row.name }), "data-arrows": true }, row.name);
  const columns = [
    { title: DIMENSIONS[by], cell: name },
    {
      title: "By day, each to its own scale",
      class: "chart optional",
      cell: (row) => dayStrip(days, row.byDay),
    },
    amountColumn("Granted", (row) => row.granted),
    { title: "Of all", class: "number optional", cell: (row) => percent(row.granted, all) },
    amountColumn("Used", (row) => row.used),
    { title: "Compute", class: "number", hint: OF_MEASURED, cell: (row) => percent(row.used, row.measured) },
    {
      title: "Memory",
      class: "number",
      hint: OF_MEASURED,
      cell: (row) => percent(row.memoryUsed, row.measured),
    },
  ];
  const rest =
    groups.length > MAX_ROWS &&
    h("p.footnote", `The largest ${MAX_ROWS} of ${number(groups.length)}. The CSV has all.`);
  return section(
    `By ${by}`,
    "in card-hours",
    table(columns, rows, { key: (row) => row.name, isSelected }),
    rest,
  );
}

function caveats({ recordedFrom, gaps, unread, folded }) {
  const time = (stamp) => `${shortDay(stamp)} at ${stamp.slice(11, 16)}`;
  const times = firstNames(gaps.map(({ start, end }) => `${time(start)} to ${time(end)}`));
  const unreadDays = firstNames(unread.map(({ day }) => shortDay(day)));
  const notes = [
    recordedFrom && `There are no records before ${time(recordedFrom)}.`,
    gaps.length && `Pods that ended while nothing was recording are missing: from ${times}.`,
    unread.length && `The records of ${unreadDays} cannot be read, and are left out.`,
    folded.length &&
      `On ${firstNames(folded.map(shortDay))}, the smallest totals were added up as "(other)".`,
  ];
  return notes.filter(Boolean).map((note) => h("p.footnote", note));
}
