// Overview: what is granted, idle, stranded, free and waiting, by model and by namespace.

import { screenAddress } from "../address.js";
import { viewAddress } from "../api.js";
import { bar, legend, swatch } from "../bars.js";
import { h } from "../dom.js";
import { UNKNOWN, counted, duration, memory, number, percent, sum } from "../format.js";
import { read } from "../live.js";
import { amountColumn, figure, heading, section, table } from "../parts.js";
import { empty, whenRead } from "../states.js";
import { cardsWaitingFor, readWaiting } from "../work.js";
import { attention } from "./attention.js";

const USED_HINT = "Compute in use now, in percent of the granted cards whose use is measured";

/** Return the reading of the cluster's totals. */
export function readOverview() {
  return read("overview", viewAddress("overview"));
}

/** Return a model of the overview as one object, in which `idle` is only that of the namespace in question. */
export function flatModel({ capacity, own, vendor, memory: size }) {
  return { ...capacity, name: capacity.model, own: own.granted, idle: own.idle, vendor, memory: size };
}

/** Return the state of a cluster in which no node has registered a card. */
export function noCards() {
  const doctor = h("code", "tonnage doctor");
  return empty("No cards yet", "No node has registered a card. ", doctor, " says what a GPU node still needs.");
}

/** Draw the screen. The line of waiting work comes from the scheduler, so the rest does not wait for it. */
export function overview() {
  const [reading, line] = [readOverview(), readWaiting()];
  const { total, nodes } = reading.data ?? {};
  return [
    heading("Overview", total && `${counted(total.capacity.cards, "card")} on ${counted(nodes, "node")}`),
    whenRead(reading, (answer) => {
      if (!answer.models.length) return noCards();
      const report = { ...answer, total: flatModel(answer.total), models: answer.models.map(flatModel) };
      return [
        totals(report, line),
        byModel(report, line.data),
        h("div.columns", attention(report, line), byNamespace(report)),
      ];
    }),
  ];
}

function totals({ total, namespace, namespaces }, line) {
  const { granted, idle, stranded, free, own } = total;
  const cards = (kind, label, amount, note, href) =>
    figure({ label, value: number(amount), unit: amount === 1 ? "card" : "cards", note, mark: swatch(kind), href });
  const onMap = (show) => screenAddress("fleet", { show });
  const sums = namespace ? namespaces[0] : total;
  const use = sums?.coresMeasured ? `, ${used(sums)} of it used` : "";
  const grantedNote = namespace ? `others hold ${number(granted - own)}` : `${percent(granted, total.cards)} of all`;
  const whole = `${number(total.freeCards)} whole, ${counted(total.freeNodes, "whole node")}`;
  const figures = [
    cards("granted", namespace ? `Granted to ${namespace}` : "Granted", own, grantedNote + use, onMap("")),
    sums?.measured
      ? cards("idle", "Idle", idle, "granted, and not computing", onMap("idle"))
      : figure({ label: "Idle", value: UNKNOWN, note: "no use is measured", mark: swatch("idle") }),
    cards("stranded", "Stranded", stranded, "left over, and unusable", onMap("stranded")),
    cards("free", "Free", free, whole, onMap("free")),
    waitingFigure(line),
  ];
  const kinds = [namespace && ["other", "Other namespaces"], total.closed && ["closed", `${number(total.closed)} closed`]];
  const extra = kinds.filter(Boolean);
  const drawn = h("div.whole", capacityBar(total), extra.length > 0 && legend(extra));
  return h("section.box", { "aria-label": "Totals" }, h("div.figures", figures), drawn);
}

function waitingFigure({ data, failure }) {
  const common = { label: "Waiting", mark: swatch("waiting"), href: screenAddress("waiting") };
  if (!data) return figure({ ...common, value: UNKNOWN, note: failure ? "the scheduler does not answer" : "loading" });
  const { work, cursor } = data;
  const longest = work.reduce((most, { ageSeconds }) => Math.max(most, ageSeconds), 0);
  const note = work.length ? `${counted(sum(work, ({ pods }) => pods), "pod")}, for up to ${duration(longest)}` : "nothing waits";
  const unit = work.length === 1 ? "workload" : "workloads";
  return figure({ ...common, value: number(work.length) + (cursor ? "+" : ""), unit, note });
}

function capacityBar({ cards, granted, own, idle, stranded, closed, free }) {
  const parts = { granted: own - idle, idle, other: granted - own, stranded, closed, free };
  const words = Object.entries({ granted, idle, stranded, closed, free }).map(([kind, amount]) => `${number(amount)} ${kind}`);
  return bar(Object.entries(parts), Math.max(cards, granted + stranded + closed + free), words.join(", "));
}

function used({ coresUsed, coresMeasured }) {
  return percent(coresUsed, coresMeasured);
}

function byModel({ models, namespace }, line) {
  const name = (model) => [
    h("a", { href: screenAddress("fleet", { model: model.name }) }, model.name),
    model.memory > 0 && h("span.detail", memory(model.memory)),
  ];
  const columns = [
    { title: "Model", cell: name },
    amountColumn("Cards", (model) => model.cards),
    { title: h("span.unseen", "Shares"), class: "chart optional", cell: capacityBar },
    amountColumn("Granted", (model) => model.granted),
    namespace && amountColumn("Yours", (model) => model.own),
    !namespace && { title: "Used", class: "number", hint: USED_HINT, cell: used },
    amountColumn("Idle", (model) => (model.measured ? model.idle : null)),
    amountColumn("Stranded", (model) => model.stranded),
    amountColumn("Closed", (model) => model.closed, { class: "optional" }),
    amountColumn("Free", (model) => model.free),
    amountColumn(line?.cursor ? "Waiting, at least" : "Waiting", (model) => line && cardsWaitingFor(model, line.work), {
      hint: "Work that accepts several models counts under each",
    }),
  ];
  return section("By model", "in cards", table(columns, models, { key: (model) => model.name }));
}

function byNamespace({ namespaces, omitted, namespace }) {
  const title = namespace ? "This namespace" : "By namespace";
  if (!namespaces.length) return section(title, null, empty("No pod holds a card", "Pods appear here once they are placed."));
  const most = namespaces[0].granted;
  const held = ({ granted, idle }) =>
    bar([["granted", granted - idle], ["idle", idle]], most, `${number(granted)} granted, ${number(idle)} idle`);
  const columns = [
    { title: "Namespace", cell: ({ namespace: name }) => h("a", { href: screenAddress("fleet", { find: name }) }, name) },
    { title: h("span.unseen", "Shares"), class: "chart open optional", cell: held },
    amountColumn("Pods", (row) => row.pods),
    amountColumn("Granted", (row) => row.granted),
    { title: "Used", class: "number", hint: USED_HINT, cell: used },
    amountColumn("Idle", (row) => (row.measured ? row.idle : null)),
  ];
  const rest = omitted > 0 && h("p.footnote", `${counted(omitted, "smaller namespace")} not shown.`);
  return section(title, "in cards", table(columns, namespaces, { key: (row) => row.namespace }), rest);
}
