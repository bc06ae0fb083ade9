// Reads the compact form in which the view sends a node's cards, and draws one card to scale.

import { h } from "../dom.js";
import { number } from "../format.js";

export const WHOLE = 1000;

const KINDS = { g: "granted", i: "idle", h: "starting", o: "other", s: "stranded", x: "closed" };
// The parts that are pods' slices and may be named, in the order of a node's `names`.
const NAMED = ["granted", "idle", "starting"];
const NARROWEST_WITH_TEXT = 120;
// What a controller adds to its pods' names. Kubernetes leaves out vowels and some digits.
const GENERATED_ENDING = /(-[bcdfghj-np-tv-xz24-9]{8,10})?-[bcdfghj-np-tv-xz24-9]{5}$/;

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

/** Return the cards with a `name` on each slice that may be named, taken from `names` in turn. */
export function withNames(cards, names) {
  const next = names.values();
  return cards.map((parts) =>
    parts.map((part) => (NAMED.includes(part.kind) ? { ...part, name: next.next().value } : part)),
  );
}

/** Draw a card. A slice that only repeats the whole card `above` it has no text, which keeps the map calm. */
export function cardBar(parts, above = []) {
  const isRepeat = parts.length === 1 && above.length === 1 && parts[0].name === above[0].name;
  const part = ({ kind, size, isFound, name }) => {
    const title = `${name ? `${name}: ` : ""}${kind === "other" ? "another namespace" : kind}, ${size / 10}%`;
    const properties = { class: `${kind}${isFound ? " is-found" : ""}`, style: { "flex-grow": size }, title };
    const hasText = Boolean(name) && size >= NARROWEST_WITH_TEXT && !isRepeat;
    return h("span.part", properties, hasText && h("span", name.replace(GENERATED_ENDING, "")));
  };
  return h("div.card", parts.map(part));
}

/** Return the cards' thousandths of each kind. */
export function sizesByKind(cards) {
  const sizes = new Map();
  for (const parts of cards)
    parts.forEach(({ kind, size }) => sizes.set(kind, (sizes.get(kind) ?? 0) + size));
  return sizes;
}

/** Return how many cards' worth of each kind the cards have, in words. */
export function describeCards(cards) {
  return Array.from(sizesByKind(cards), ([kind, size]) => `${number(size / WHOLE)} ${kind}`).join(", ");
}
