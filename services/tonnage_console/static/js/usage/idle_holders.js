// The containers that hold slices and use little or none of them, with the requests that would do.

import { screenAddress } from "../address.js";
import { viewAddress } from "../api.js";
import { bar, swatch } from "../bars.js";
import { h } from "../dom.js";
import { UNKNOWN, duration, memory, number, percent } from "../format.js";
import { read } from "../live.js";
import { amountColumn, figure, section, table, tag } from "../parts.js";
import { empty, whenRead } from "../states.js";

const MAX_ROWS = 200;

/** Return this part of the Usage screen: its `summary`, its `download` link and its `content`. */
export function idleHolders() {
  const reading = read("idle", viewAddress("idle"), { seconds: 10 });
  const csv = { href: viewAddress("idle", { query: { as: "csv" } }), download: true };
  return {
    summary: "Slices that are held and not used, now",
    download: reading.data && h("a.button", csv, "Download CSV"),
    content: whenRead(reading, report),
  };
}

function report({ holders, omitted, granted, measured, idle, saves }) {
  if (!measured) {
    const why = granted
      ? "Tonnage's agent measures use on NVIDIA cards, and none has reported."
      : "No pod holds a card.";
    return h("div.box", empty("No use is measured", why));
  }
  const cards = (label, amount, note, mark) =>
    figure({ label, value: number(amount), unit: "cards", note, mark });
  const figures = h(
    "div.figures",
    cards("Idle", idle, `${percent(idle, measured)} of what is measured`, swatch("idle")),
    cards("Could be freed", saves, "by the smaller requests below"),
    cards("Measured", measured, `of ${number(granted)} granted`),
  );
  const rows = holders.slice(0, MAX_ROWS);
  const all = holders.length + omitted;
  const rest = all > rows.length && h("p.footnote", `The first ${rows.length} of ${number(all)}.`);
  const list = rows.length
    ? holderTable(rows)
    : empty("No idle holders", "Every measured slice computes, and uses much of what it holds.");
  return [
    h("section.box", { "aria-label": "Totals" }, figures),
    section("Holders", "the idle first, then the oversized", list, rest),
    h("p.footnote", "Here a slice counts as the larger of its memory and its cores, as it does for queues."),
  ];
}

function holderTable(rows) {
  const name = ({ namespace, pod, container, node }) => [
    h("a", { href: screenAddress("fleet", { find: `${namespace}/${pod}`, node }) }, pod),
    h("p.summary", `${namespace} · ${container} · ${node}`),
  ];
  const state = ({ idleSeconds }) =>
    idleSeconds ? tag("warning", `idle for ${duration(idleSeconds)}`) : tag("plain", "oversized");
  const peak = (row) => `${memory(row.peakMemory)} of ${memory(row.memory)}`;
  const request = ({ suggestion }) =>
    Object.entries(suggestion).map(([resource, amount]) => h("code.line", `${resource}: ${amount}`));
  const columns = [
    { title: "Pod", class: "name", cell: name },
    { title: "State", class: "minor", cell: state },
    amountColumn("Cards", (row) => row.cards, { class: "minor" }),
    { title: "Peak memory", class: "number optional", cell: peak },
    {
      title: h("span.unseen", "Peak memory, drawn"),
      class: "chart short optional",
      cell: (row) => bar([["granted", row.peakMemory]], row.memory, peak(row)),
    },
    {
      title: "Peak cores",
      class: "number optional",
      cell: (row) => number(row.peakCores) + (row.cores ? ` of ${row.cores}` : ""),
    },
    {
      title: "Request instead",
      cell: (row) => (request(row).length ? request(row) : h("span.faint", UNKNOWN)),
    },
    amountColumn("Frees", (row) => row.saves, { class: "minor" }),
  ];
  return table(columns, rows, { key: (row) => `${row.namespace}/${row.pod}/${row.container}/${row.model}` });
}
