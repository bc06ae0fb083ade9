// The answer of "Will it fit?": the node with the new slices drawn on its cards, or each reason against.

import { h } from "../dom.js";
import { WHOLE, cardBar, readCard, withNames } from "../fleet/cards.js";
import { readNodeDetails } from "../fleet/node_panel.js";
import { counted, firstNames, memory, sentence, sum } from "../format.js";
import { nodeLink, tag } from "../parts.js";
import { readSession } from "../session.js";
import { whenRead } from "../states.js";

const MAX_REASONS = 12;
// The scheduler names no more nodes than this for one reason.
const NAMED_NODES = 20;

/** Draw a `Placement`. */
export function placement({ node, grants, refused, unknown, candidate }) {
  const open = unknown.length > 0 && h("p.footnote", `Not worked out: ${unknown.join("; ")}.`);
  if (node)
    return [
      verdict("good", "Fits", "It would run on ", nodeLink(node)),
      preview(node, grants),
      h("p.footnote", "Work that already waits may take this room first."),
      open,
    ];
  if (candidate) return [verdict("warning", "Perhaps", "It might run on ", nodeLink(candidate)), open];
  return [verdict("bad", "No", "It would not start now"), reasons(Object.entries(refused)), open];
}

function verdict(tone, word, ...text) {
  return h("header.verdict", { role: "status" }, tag(tone, word), h("h2", text));
}

function preview(node, grants) {
  const row = (card) => {
    const own = grants.filter((grant) => grant.card === card.id);
    const [size, cores] = [sum(own, (grant) => grant.memory), sum(own, (grant) => grant.cores)];
    const amounts = [size && memory(size), cores && counted(cores, "core")].filter(Boolean).join(", ");
    const parts = own.length ? withNewSlice(card, size, cores) : readCard(card.picture);
    const names = card.slices
      .filter(({ kind }) => kind !== "other")
      .map(({ namespace, pod }) => `${namespace}/${pod}`);
    const drawn = cardBar(withNames([parts], [...names, "This pod"])[0]);
    return h(
      "li",
      { key: card.id },
      h("span.detail", `Card ${card.index}`),
      drawn,
      h("strong.number", own.length ? amounts : null),
    );
  };
  return whenRead(readNodeDetails(node), ({ cards }) => h("ol.preview", cards.map(row)));
}

/** Return a card's parts, with the new slice taken from what is free. */
function withNewSlice(card, size, cores) {
  const taken = readCard(card.picture).filter(({ kind }) => kind !== "free");
  const free = WHOLE - sum(taken, (part) => part.size);
  const wanted = card.memory.total ? size / card.memory.total : cores / card.cores.total || 1;
  const own = Math.min(free, Math.ceil(WHOLE * wanted));
  const parts = [...taken, { kind: "granted", size: own, isFound: true }, { kind: "free", size: free - own }];
  return parts.filter((part) => part.size > 0);
}

function reasons(refused) {
  // That one's usual meaning needs a count of cards before it.
  const meanings = Object.entries({
    ...readSession().data?.reasons,
    AllocatedCardsInsufficientRequest: "too few cards would do",
  });
  const item = ([text, nodes]) => {
    // Reason codes are public, and the scheduler's message holds them as they are.
    const meant = meanings
      .filter(([code]) => new RegExp(`\\b${code}\\b`).test(text))
      .map(([, meaning]) => meaning);
    const count = counted(nodes.length, "node") + (nodes.length >= NAMED_NODES ? " or more" : "");
    return h(
      "li",
      { key: text },
      h("span.number", count),
      h(
        "div",
        h("strong", sentence(meant.join("; ") || text)),
        h("p", firstNames(nodes, nodes.length, 6)),
        meant.length > 0 && h("p.summary", text),
      ),
    );
  };
  refused.sort(([, a], [, b]) => b.length - a.length);
  const rest = refused.length - MAX_REASONS;
  return [
    h("ul.reasons", refused.slice(0, MAX_REASONS).map(item)),
    rest > 0 && h("p.footnote", `And ${counted(rest, "other reason")}.`),
  ];
}
