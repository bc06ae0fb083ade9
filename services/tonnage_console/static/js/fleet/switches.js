// Arranges the map's groups of nodes under the switches above them.

import { h } from "../dom.js";

/** Return the groups, each drawn by `drawGroup`, with a heading wherever the switches above them change. */
export function underSwitches(groups, drawGroup) {
  const byUplink = Map.groupBy(groups, ({ path }) => path.slice(0, -1).join(" › "));
  return Array.from(byUplink, ([uplink, below]) =>
    h("section.uplink", { key: uplink }, uplink ? h("h2", uplink) : null, below.map(drawGroup)),
  );
}

/** Return the name of a group's own switch, or of its first node if its nodes have no topology labels. */
export function groupName({ path, nodes }) {
  return path.at(-1) ?? `${nodes[0][0]}${nodes.length > 1 ? " …" : ""}`;
}
