// The map of thousands of nodes: a line for each switch, in which each card is a narrow column.
//
// A line is a few SVG paths, one for each kind of part, because an element for each slice would be too slow.

import { go, here, parameter } from "../address.js";
import { h, svg } from "../dom.js";
import { aligned, sum } from "../format.js";
import { WHOLE, readNode, sizesByKind } from "./cards.js";
import { groupName, underSwitches } from "./switches.js";

// In the drawing's own units, which are about pixels.
const NODE = { width: 32, height: 18, gap: 4 };
const NODES_A_RUN = 8;

// The runs of the last drawing, by what was sent of their nodes. Few change from one answer to the next.
let knownRuns = new Map();

/** Draw the map. A switch's name leads to its tiles, and a node to its details. */
export function denseMap({ groups }) {
  const kind = parameter("show") || "free";
  const earlier = knownRuns;
  knownRuns = new Map();
  const lines = underSwitches(groups, (group) => {
    const link = h(
      "a",
      { href: here({ group: group.id }), "data-arrows": true, title: groupName(group) },
      groupName(group),
    );
    const runs = runsOf(group.nodes, earlier);
    const cards = sum(runs, ({ sizes }) => sizes.get(kind) ?? 0) / WHOLE;
    return h(
      "div.dense",
      { key: group.id },
      link,
      h("div.runs", runs.map(drawRun)),
      h("span.number", `${aligned(cards)} ${kind}`),
    );
  });
  return [
    h(
      "p.footnote",
      "Each block is a node, and each column one of its cards. Open a switch to see who holds them.",
    ),
    lines,
  ];
}

/** Return the nodes in short runs, each with its paths, so that a line can wrap in a narrow window. */
function runsOf(nodes, earlier) {
  const runs = [];
  for (let start = 0; start < nodes.length; start += NODES_A_RUN) {
    const sent = nodes.slice(start, start + NODES_A_RUN);
    const key = sent.join();
    knownRuns.set(key, earlier.get(key) ?? newRun(sent.map(readNode)));
    runs.push(knownRuns.get(key));
  }
  return runs;
}

function newRun(nodes) {
  const sizes = sizesByKind(nodes.flatMap(({ cards }) => cards));
  return { names: nodes.map(({ name }) => name), paths: pathsOf(nodes), sizes };
}

function pathsOf(nodes) {
  const paths = {};
  nodes.forEach(({ cards, isNamed }, position) => {
    const width = (NODE.width - NODE.gap) / cards.length;
    cards.forEach((parts, index) => {
      const left = (position * NODE.width + index * width).toFixed(1);
      let bottom = NODE.height;
      for (const { kind, size, isFound } of parts) {
        // A closed card that is all granted still has to show.
        const height = Math.max((size * NODE.height) / WHOLE, kind === "closed" ? 2 : 0);
        const classes = isFound || isNamed ? `${kind} is-found` : kind;
        paths[classes] ??= "";
        paths[classes] += rectangle(left, bottom, width, height);
        bottom -= height;
      }
    });
  });
  return Object.entries(paths);
}

function rectangle(left, bottom, width, height) {
  const drawn = Math.max(width - 0.5, width / 2).toFixed(1);
  return `M${left} ${bottom.toFixed(1)}h${drawn}v-${height.toFixed(1)}h-${drawn}z`;
}

function drawRun({ names, paths }) {
  const nodeAt = ({ currentTarget, clientX }) => {
    const { left, width } = currentTarget.getBoundingClientRect();
    return names[Math.floor((NODES_A_RUN * (clientX - left)) / width)];
  };
  const onclick = (event) => nodeAt(event) && go(here({ node: nodeAt(event) }));
  const selected = names.indexOf(parameter("node"));
  const frame = { x: selected * NODE.width - 2, y: -2, width: NODE.width, height: NODE.height + 4, rx: 2 };
  return svg(
    "svg",
    { viewBox: `0 0 ${NODES_A_RUN * NODE.width} ${NODE.height}`, "aria-hidden": "true", onclick },
    svg("title", names.length > 1 ? `${names[0]} to ${names.at(-1)}` : names[0]),
    paths.map(([classes, d]) => svg("path", { key: classes, class: classes, d })),
    selected >= 0 && svg("rect.selected", frame),
  );
}
