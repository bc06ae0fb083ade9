// Reads the compact form in which the view sends a node's cards, and draws one card to scale.

import { h } from "../dom.js";

export const WHOLE = 1000;

const KINDS = { g: "granted", i: "idle", h: "starting", o: "other", s: "stranded", x: "closed" };
// The parts that are pods' slices and may be named, in the order of a node's `names`.
const NAMED = ["granted", "idle", "starting"];
const NARROWEST_WITH_TEXT = 120;

/** Return a node of the `fleet` answer, which is sent as an array, with its fields by name. */
export function readNode([name, model, state, cards, isNamed, names]) {
  return { name, model, state, cards: cards.split(",").map(readCard), isNamed, names };
}

/**
 * Return a card's parts, each with its `kind`, its `size` in thousandths, and whether it `isFound`.
 *
 * "g250I125" is a granted quarter and an idle eighth that was searched for. The rest of the card is free.
 */
export function readCard(text) {
  let left = WHOLE;
  const parts = Array.from(text.matchAll(/(\D)(\d+)/g), ([, letter, size]) => {
    left -= size;
    return { kind: KINDS[letter.toLowerCase()], size: Number(size), isFound: letter < "a" };
  });
  return left > 0 ? [...parts, { kind: "free", size: left, isFound: false }] : parts;
}

/** Draw a card. `names` is an iterator of the names to write on its slices. */
export function cardBar(parts, names) {
  const part = ({ kind, size, isFound }) => {
    const name = NAMED.includes(kind) ? names?.next().value : null;
    const title = `${name ? `${name}: ` : ""}${kind === "other" ? "another namespace" : kind}, ${size / 10}%`;
    const properties = { class: `${kind}${isFound ? " is-found" : ""}`, style: { "flex-grow": size }, title };
    return h("span.part", properties, name && size >= NARROWEST_WITH_TEXT ? h("span", name) : null);
  };
  return h("div.card", parts.map(part));
}

/** Return how many cards' worth of each kind the cards have, in words. */
export function describeCards(cards) {
  const byKind = Map.groupBy(cards.flat(), ({ kind }) => kind);
  const amount = (parts) => Math.round(parts.reduce((total, { size }) => total + size, 0) / 10) / 100;
  return Array.from(byKind, ([kind, parts]) => `${amount(parts)} ${kind}`).join(", ");
}
