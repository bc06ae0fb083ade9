// Queues: the tree, with each queue's guarantee, use, borrowed and waiting cards; and the namespaces' quotas.

import { parameter, screenAddress } from "../address.js";
import { viewAddress } from "../api.js";
import { bar, legend, mark } from "../bars.js";
import { menu } from "../controls.js";
import { h } from "../dom.js";
import { UNKNOWN, aligned, counted, memory, number, sentence } from "../format.js";
import { read } from "../live.js";
import { amountColumn, heading, section, table, tag } from "../parts.js";
import { empty, whenRead } from "../states.js";
import { readWaiting } from "../work.js";

const NO_CARDS = { guarantee: 0, use: 0, share: 0, borrowed: 0, waiting: 0 };
const LEGEND = [
  ["granted", "Used within the guarantee"],
  ["borrowed", "Borrowed"],
  ["waiting", "Waiting"],
  ["guarantee", "Guarantee"],
];
const MAX_QUOTAS = 200;

/** Draw the screen. */
export function queues() {
  const line = readWaiting({ seconds: 5 });
  const quotas = read("quotas", viewAddress("quotas"), { seconds: 30 });
  const all = line.data?.queues ?? [];
  const models = [...new Set(all.flatMap((queue) => queue.models.map(({ model }) => model)))];
  const options = [
    ["", "All models"],
    ...models.map((model) => [model, model === "other" ? "Other models" : model]),
  ];
  return [
    heading(
      "Queues",
      all.length > 0 && counted(all.length, "queue"),
      models.length > 1 && menu("model", "Model", options),
    ),
    whenRead(line, () => [tree(all), section("Quotas", "by namespace", whenRead(quotas, quotaTable))]),
  ];
}

function tree(all) {
  if (!all.length) {
    const advice = [
      "A Queue guarantees a team its cards, and lends out what it leaves unused. It needs the setting ",
      h("code", "queues.enabled"),
      ".",
    ];
    return section("Shares", null, empty("No queues", advice));
  }
  const rows = treeRows(all, parameter("model"));
  const whole = Math.max(...rows.map((row) => Math.max(row.guarantee, row.use + row.waiting)));
  const waiting = (row) =>
    row.waiting > 0 && !row.isParent
      ? h("a", { href: screenAddress("waiting", { queue: row.name }) }, aligned(row.waiting))
      : h("span", { class: !row.waiting && "faint" }, aligned(row.waiting));
  const columns = [
    { title: "Queue", cell: queueName },
    {
      title: h("span.unseen", "Shares"),
      class: "chart open wide optional",
      cell: (row) => shareBar(row, whole),
    },
    amountColumn("Guarantee", (row) => row.guarantee),
    amountColumn("Use", (row) => row.use),
    amountColumn("Borrowed", (row) => row.borrowed),
    { title: "Waiting", class: "number", cell: waiting },
    amountColumn("Share", (row) => row.share, {
      hint: "Its guarantee and its part of the surplus, as far as it has work",
    }),
    { title: "Limit", class: "number minor", cell: limits },
    { title: "Weight", class: "number optional", hint: "Past use lowers it for a while", cell: weight },
  ];
  const problems = all.flatMap(({ name, problems: each }) => each.map((problem) => [name, problem]));
  return section(
    "Shares",
    ["in cards", legend(LEGEND)],
    table(columns, rows, { key: (row) => row.name }),
    problemList(problems),
  );
}

/** Return each queue with its depth, and with the amounts of one model if that is given. */
function treeRows(all, model) {
  const depths = new Map();
  const parents = new Set(all.map(({ parent }) => parent));
  return all.map((queue) => {
    depths.set(queue.name, (depths.get(queue.parent) ?? -1) + 1);
    const amounts = model && (queue.models.find((each) => each.model === model) ?? NO_CARDS);
    return { ...queue, ...amounts, depth: depths.get(queue.name), isParent: parents.has(queue.name) };
  });
}

function queueName({ name, depth, isParent }) {
  const classes = [depth > 0 && "child", isParent && "parent"].filter(Boolean).join(" ");
  return h("span.branch", { class: classes, style: { "--depth": depth } }, name);
}

function shareBar({ guarantee, use, borrowed, waiting }, whole) {
  const label = `uses ${number(use)} of a guarantee of ${number(guarantee)}; ${number(waiting)} waiting`;
  const parts = [
    ["unused", guarantee],
    ["granted", use - borrowed],
    ["borrowed", borrowed],
    ["waiting", waiting],
  ];
  return bar(parts, whole, label, guarantee > 0 && mark("guarantee", guarantee, whole));
}

function limits({ limits: byModel }) {
  const each = Object.entries(byModel).map(
    ([model, cards]) => number(cards) + (model === "other" ? "" : ` ${model}`),
  );
  return each.join(", ") || h("span.faint", UNKNOWN);
}

function weight({ weight: given, effectiveWeight }) {
  return [
    number(given),
    number(effectiveWeight) !== number(given) && h("span.detail", `now ${number(effectiveWeight)}`),
  ];
}

function quotaTable({ quotas, problems }) {
  const limited = quotas.filter(({ limit }) => limit !== null).sort((a, b) => fullness(b) - fullness(a));
  const faults = problemList(
    problems.map(({ namespace, source, message }) => [`${namespace}/${source}`, message]),
  );
  if (!limited.length) return [empty("No quotas", "No ResourceQuota limits the cards here."), faults];
  const amount = (title, of, more = "") => ({
    title,
    class: `number ${more}`,
    cell: (row) => inUnit(of(row), row.unit),
  });
  const drawn = ({ used, held, limit }) =>
    bar([["granted", used + held]], limit, `${used + held} of ${limit}`);
  const columns = [
    { title: "Namespace", cell: (row) => row.namespace },
    { title: "Resource", cell: (row) => [h("code", row.resource), h("span.detail", `set by ${row.source}`)] },
    { title: h("span.unseen", "Fullness"), class: "chart optional", cell: drawn },
    amount("Used", (row) => row.used + row.held, "minor"),
    amount("Limit", (row) => row.limit),
    {
      title: "Left",
      class: "number",
      cell: (row) => (row.free > 0 ? inUnit(row.free, row.unit) : tag("warning", row.free ? "over" : "full")),
    },
  ];
  const key = (row) => `${row.namespace} ${row.resource} ${row.source}`;
  const rest =
    limited.length > MAX_QUOTAS && h("p.footnote", `The ${MAX_QUOTAS} fullest of ${number(limited.length)}.`);
  return [table(columns, limited.slice(0, MAX_QUOTAS), { key }), rest, faults];
}

function fullness({ used, held, limit }) {
  return limit ? (used + held) / limit : 1;
}

function inUnit(amount, unit) {
  return unit === "MiB" ? memory(amount) : `${number(amount)} ${unit}`;
}

function problemList(problems) {
  const item = ([name, text]) =>
    h("li", tag("bad", "Fault"), h("div", h("strong", name), h("p.summary", sentence(text))));
  return problems.length > 0 && h("ul.attention", problems.map(item));
}
