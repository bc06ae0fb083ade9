// Fleet: a map by switch, node and card, on which a gang, a pod or a namespace can be found.

import { here, parameter } from "../address.js";
import { viewAddress } from "../api.js";
import { swatch } from "../bars.js";
import { menu, searchBox, toggle } from "../controls.js";
import { h } from "../dom.js";
import { denseMap } from "../fleet/dense_map.js";
import { nodePanel } from "../fleet/node_panel.js";
import { tileMap } from "../fleet/tile_map.js";
import { counted, number } from "../format.js";
import { read } from "../live.js";
import { heading } from "../parts.js";
import { empty, whenRead } from "../states.js";
import { noCards } from "./overview.js";

const KINDS = [
  ["granted", "Granted"],
  ["idle", "Idle"],
  ["starting", "Starting"],
  ["other", "Other namespaces"],
  ["stranded", "Stranded"],
  ["closed", "Closed"],
  ["free", "Free"],
];

/** Draw the screen. */
export function fleet() {
  const query = Object.fromEntries(
    ["find", "show", "model", "group"].map((name) => [name, parameter(name).trim()]),
  );
  const reading = read("fleet", viewAddress("fleet", { query }));
  const models = (reading.data?.models ?? []).map((name) => [name, name]);
  const controls = [
    searchBox("find", "Find a gang, pod, namespace or node"),
    menu("model", "Model", [["", "All models"], ...models]),
  ];
  const map = whenRead(reading, (answer) => (answer.nodeCount ? content(answer) : noCards()));
  return [
    heading("Fleet", reading.data && summary(reading.data), controls),
    h(
      "div.split",
      h("div.primary", map),
      parameter("node") && reading.data ? nodePanel(parameter("node")) : null,
    ),
  ];
}

function summary({ nodeCount, groups }) {
  const shown = groups.reduce((count, { nodes }) => count + nodes.length, 0);
  if (shown === nodeCount) return counted(nodeCount, "node");
  const everything = h("a", { href: here({ find: "", show: "", model: "", group: "" }) }, "Show all");
  return [`${number(shown)} of ${counted(nodeCount, "node")} · `, everything];
}

function content(answer) {
  const kinds = KINDS.filter(([kind]) => kind !== "other" || parameter("ns"));
  const highlights = kinds.map(([kind, words]) => toggle("show", kind, swatch(kind), words));
  const gangs = answer.gangs.map(({ name, pods }) =>
    toggle("find", name, name.replace("/gang/", "/"), h("span.detail", pods)),
  );
  const toolbar = h(
    "div.toolbar",
    h("div.chips", { role: "group", "aria-label": "Highlight" }, highlights),
    gangs.length > 0 &&
      h("div.chips", { key: "gangs", role: "group", "aria-label": "Gangs" }, h("span.label", "Gangs"), gangs),
  );
  if (!answer.groups.length)
    return [toolbar, empty("No node matches", "No node has that model or is under that switch.")];
  const properties = { "data-show": parameter("show") || null, class: answer.found && "finding" };
  return [
    toolbar,
    h("div.found", { role: "status" }, answer.found && found(answer.found)),
    h("div.map", properties, answer.detailed ? tileMap(answer) : denseMap(answer)),
  ];
}

function found({ pods, nodes, switches, matches }) {
  if (!nodes) return h("p", "Nothing that you may see has that name and holds a card.");
  const where =
    counted(nodes, "node") +
    (switches ? ` under ${number(switches)} ${switches === 1 ? "switch" : "switches"}` : "");
  const others = matches.length > 1 && matches.map(({ name }) => toggle("find", name, name));
  return h("div.chips", h("strong", pods ? `${counted(pods, "pod")} on ${where}` : where), others);
}
