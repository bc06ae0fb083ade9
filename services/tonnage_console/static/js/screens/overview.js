// Overview: what is granted, idle, stranded, free and waiting, by model and by namespace.

import { screenAddress } from "../address.js";
import { viewAddress } from "../api.js";
import { bar, legend, swatch } from "../bars.js";
import { h } from "../dom.js";
import { UNKNOWN, counted, duration, memory, number, percent, sum } from "../format.js";
import { read } from "../live.js";
import { amountColumn, countColumn, figure, heading, section, table } from "../parts.js";
import { empty, whenRead } from "../states.js";
import { cardsWaitingFor, readWaiting } from "../work.js";
import { attention } from "./attention.js";

const USED_HINT = "Compute in use now, where it is measured. A card that computes all the time counts as 1";

/** Return the reading of the cluster's totals. */
export function readOverview() {
  return read("overview", viewAddress("overview"));
}

/** Return a model of the overview as one object, whose `idle` is only that of the page's namespace. */
export function flatModel({ capacity, own, ownIdle, vendor, memory: size }) {
  const others = Math.round(1000 * (capacity.granted - own)) / 1000 || 0;
  return { ...capacity, name: capacity.model, own, others, idle: ownIdle, vendor, memory: size };
}

/** Return the state of a cluster in which no node has registered a card. */
export function noCards() {
  const doctor = h("code", "tonnage doctor");
  return empty(
    "No cards yet",
    "No node has registered a card. ",
    doctor,
    " says what a GPU node still needs.",
  );
}

/** Draw the screen. The line of waiting work comes from the scheduler, so the rest does not wait for it. */
export function overview() {
  const [reading, line] = [readOverview(), readWaiting({ seconds: 10 })];
  const { total, nodes } = reading.data ?? {};
  return [
    heading("Overview", total && `${counted(total.capacity.cards, "card")} on ${counted(nodes, "node")}`),
    whenRead(reading, (answer) => {
      if (!answer.models.length) return noCards();
      const report = { ...answer, total: flatModel(answer.total), models: answer.models.map(flatModel) };
      return [
        totals(report, line),
        byModel(report, line.data),
        h("div.columns", attention(report, line), holders(report)),
      ];
    }),
  ];
}

function totals({ total, namespace, namespaces }, line) {
  const { own, others, idle, stranded, closed, free } = total;
  const sums = namespace ? namespaces[0] : total;
  const onMap = (show) => screenAddress("fleet", { show });
  const cards = (label, amount, note, more) =>
    figure({
      label,
      value: number(amount),
      unit: amount !== null && (amount === 1 ? "card" : "cards"),
      note,
      ...more,
    });
  const kind = (name) => ({ mark: swatch(name), href: onMap(name) });
  const measured = (label, amount, note, more) =>
    sums?.measured ? cards(label, amount, note, more) : cards(label, null, "not measured", more);
  const figures = [
    cards(
      "Granted",
      own,
      `${percent(own, total.cards)} of all${namespace ? `, to ${namespace}` : ""}`,
      kind("granted"),
    ),
    measured("Used", sums && used(sums), `of compute; ${number(sums?.memoryUsed)} of memory`, {
      href: screenAddress("usage"),
    }),
    measured("Idle", idle, "granted, and not computing", kind("idle")),
    cards("Stranded", stranded, "left over, and unusable", kind("stranded")),
    cards(
      "Free",
      free,
      `${counted(total.freeCards, "empty card")}, ${counted(total.freeNodes, "empty node")}`,
      kind("free"),
    ),
    waitingFigure(line),
  ];
  const rest = [
    namespace && ["other", `${number(others)} granted to other namespaces`],
    closed && ["closed", `${number(closed)} closed`],
  ].filter(Boolean);
  const drawn = h("div.whole", capacityBar(total), rest.length > 0 && legend(rest));
  return h("section.box", { "aria-label": "Totals" }, h("div.figures", figures), drawn);
}

function waitingFigure({ data, failure }) {
  const common = { label: "Waiting", mark: swatch("waiting"), href: screenAddress("waiting") };
  if (!data)
    return figure({ ...common, value: UNKNOWN, note: failure ? "the scheduler does not answer" : "loading" });
  const { work, cursor } = data;
  const longest = work.reduce((most, { ageSeconds }) => Math.max(most, ageSeconds), 0);
  const note = work.length
    ? `${counted(
        sum(work, ({ pods }) => pods),
        "pod",
      )}, for up to ${duration(longest)}`
    : "nothing waits";
  const unit = work.length === 1 ? "workload" : "workloads";
  return figure({ ...common, value: number(work.length) + (cursor ? "+" : ""), unit, note });
}

function capacityBar({ cards, granted, own, others, idle, stranded, closed, free }) {
  const parts = { granted: own - idle, idle, other: others, stranded, closed, free };
  const words = Object.entries({ granted, idle, stranded, closed, free }).map(
    ([kind, amount]) => `${number(amount)} ${kind}`,
  );
  return bar(Object.entries(parts), Math.max(cards, granted + stranded + closed + free), words.join(", "));
}

function used({ coresUsed, coresMeasured }) {
  return coresMeasured ? coresUsed : null;
}

function byModel({ models, namespace }, line) {
  const name = (model) => [
    h("a", { href: screenAddress("fleet", { model: model.name }) }, model.name),
    model.memory > 0 && h("span.detail", memory(model.memory)),
  ];
  const columns = [
    { title: "Model", class: "name", cell: name },
    countColumn("Cards", (model) => model.cards, { class: "minor" }),
    { title: h("span.unseen", "Shares"), class: "chart optional", cell: capacityBar },
    namespace && amountColumn("Others", (model) => model.others, { class: "minor" }),
    amountColumn("Granted", (model) => model.own),
    !namespace && amountColumn("Used", used, { hint: USED_HINT, class: "minor" }),
    amountColumn("Idle", (model) => (model.measured ? model.idle : null)),
    amountColumn("Stranded", (model) => model.stranded, { class: "minor" }),
    amountColumn("Closed", (model) => model.closed, { class: "optional" }),
    amountColumn("Free", (model) => model.free),
    amountColumn(
      line?.cursor ? "Waiting, at least" : "Waiting",
      (model) => line && cardsWaitingFor(model, line.work),
      {
        hint: "Work that accepts several models counts under each",
      },
    ),
  ];
  return section("By model", "in cards", table(columns, models, { key: (model) => model.name }));
}

/** Draw the namespaces that hold most or, within one namespace, its workloads. */
function holders({ namespace, namespaces, workloads, omitted }) {
  const noun = namespace ? "workload" : "namespace";
  const rows = namespace ? workloads : namespaces.map((sums) => ({ ...sums, name: sums.namespace }));
  if (!rows.length)
    return section(
      `By ${noun}`,
      null,
      empty("No pod holds a card", "Pods appear here once they are placed."),
    );
  const link = ({ name }) =>
    h(
      "a",
      { href: screenAddress("fleet", { find: name }) },
      name.slice(namespace ? namespace.length + 1 : 0),
    );
  const held = ({ granted, idle }) =>
    bar(
      [
        ["granted", granted - idle],
        ["idle", idle],
      ],
      rows[0].granted,
      `${number(granted)} granted, ${number(idle)} idle`,
    );
  const columns = [
    { title: namespace ? "Gang or pod" : "Namespace", class: "name", cell: link },
    { title: h("span.unseen", "Shares"), class: "chart open optional", cell: held },
    countColumn("Pods", (row) => row.pods),
    amountColumn("Granted", (row) => row.granted),
    !namespace && amountColumn("Used", used, { hint: USED_HINT }),
    amountColumn("Idle", (row) => (row.measured ? row.idle : null)),
  ];
  const rest = omitted > 0 && h("p.footnote", `${counted(omitted, `smaller ${noun}`)} not shown.`);
  return section(`By ${noun}`, "in cards", table(columns, rows, { key: (row) => row.name }), rest);
}
