// The map of up to a hundred nodes: a tile for each, with a named bar for each slice.

import { here, parameter } from "../address.js";
import { cardStateTag } from "../card_states.js";
import { h } from "../dom.js";
import { counted } from "../format.js";
import { cardBar, describeCards, readNode, withNames } from "./cards.js";
import { underSwitches } from "./switches.js";

const LONG_NAME = 24;

/** Draw the map. */
export function tileMap({ groups, models }) {
  const hasSwitches = groups.some(({ path }) => path.length);
  return underSwitches(groups, ({ id, path, nodes }) =>
    h(
      "div.switch",
      { key: id },
      hasSwitches && h("h3", path.at(-1) ?? "No switch", h("span.detail", counted(nodes.length, "node"))),
      h(
        "div.tiles",
        nodes.map(readNode).map((node) => tile(node, models)),
      ),
    ),
  );
}

/** Return a long name without its domain, which the nodes of a cloud all share. */
function shortName(name) {
  return name.length > LONG_NAME ? name.split(".")[0] : name;
}

function tile({ name, model, state, cards, isNamed, names }, models) {
  const prefix = parameter("ns") && `${parameter("ns")}/`;
  const named = withNames(
    cards,
    names.map((each) => each.slice(prefix.length)),
  );
  const properties = {
    key: name,
    href: here({ node: name }),
    class: isNamed && "is-named",
    "aria-current": name === parameter("node") && "true",
    "aria-label": `${name}, ${models[model]}, ${state === "ok" ? "" : `${state}, `}${describeCards(cards)}`,
    "data-arrows": true,
  };
  const head = h(
    "div.title",
    h("strong", { title: name }, shortName(name)),
    cardStateTag(state) ?? h("span.detail", models[model]),
  );
  return h(
    "a.tile",
    properties,
    head,
    named.map((parts, index) => cardBar(parts, named[index - 1])),
  );
}
