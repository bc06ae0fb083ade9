// The states in which a card takes no new pods, as `tonnage top` names them.

import { tag } from "./parts.js";

/** By state: the tone of its tag, its name, and what it means. */
export const CARD_STATES = {
  missing: { tone: "bad", words: "missing", meaning: "Pods hold a card that the node no longer lists" },
  overbooked: { tone: "bad", words: "overbooked", meaning: "Pods hold more than a card has" },
  unhealthy: { tone: "bad", words: "unhealthy", meaning: "The device plugin reports a card as broken" },
  "no-plugin": {
    tone: "bad",
    words: "without a plugin",
    meaning: "The kubelet has no device plugin for these cards",
  },
  "node-not-ready": { tone: "bad", words: "not ready", meaning: "The node is not Ready" },
  cordoned: { tone: "plain", words: "cordoned", meaning: "An administrator has cordoned a card" },
  "node-cordoned": { tone: "plain", words: "cordoned", meaning: "The node is cordoned" },
};

/** Return the tag for a card's state, or null if it is "ok". */
export function cardStateTag(state) {
  const known = CARD_STATES[state];
  return known ? tag(known.tone, known.words, known.meaning) : null;
}
