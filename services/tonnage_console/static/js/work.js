// The waiting work, as several screens read and describe it.

import { screenAddress } from "./address.js";
import { viewAddress } from "./api.js";
import { counted, memory, sum } from "./format.js";
import { read } from "./live.js";
import { tag } from "./parts.js";

// By state: the tone of its tag, and what it means.
const STATES = {
  waiting: ["warning", "It has no room"],
  queued: ["plain", "It fits, but the room is for earlier work"],
  gated: ["warning", "It waits for a limit of its queue"],
  never: ["bad", "It would fit no node even if every other pod ended"],
  incomplete: ["warning", "The gang lacks members, or they disagree"],
  resting: ["plain", "A plan for it has failed, and later work goes first for a while"],
  preempting: ["good", "It waits for its victims to end"],
  starting: ["good", "It has its room, and is being bound"],
  new: ["plain", "It has yet to be tried"],
  invalid: ["bad", "Its request cannot be served as written"],
  "no-device": ["plain", "It asks for no card"],
};

/** Return the reading of one page of the line, and of the tree of queues. */
export function readWaiting({ seconds, cursor = "" }) {
  return read("waiting", viewAddress("waiting", { query: { cursor } }), { seconds });
}

/** Return a workload's name as `tonnage explain` takes it. */
export function workName({ namespace, kind, name }) {
  return [namespace, ...(kind === "gang" ? ["gang"] : []), name].join("/");
}

/** Return the address of a workload's explanation. */
export function workAddress(work) {
  return screenAddress("waiting", { work: workName(work) });
}

/** Return the tag for a workload's state. */
export function stateTag(state) {
  const [tone, meaning] = STATES[state] ?? ["plain"];
  return tag(tone, state, meaning);
}

/** Return slices of one size in words, such as "2 × 16 GiB". */
export function describeSlices(slices) {
  if (slices.memory) return `${slices.count} × ${memory(slices.memory)}`;
  return slices.percent > 0 && slices.percent < 100
    ? `${slices.count} × ${slices.percent}%`
    : counted(slices.count, "card");
}

/** Return how many cards of a model the work asks for. Work that accepts several models counts under each. */
export function cardsWaitingFor(model, work) {
  return sum(
    work.flatMap(({ asks }) => asks),
    (slices) => cardsOf(slices, model),
  );
}

function cardsOf(slices, { name, vendor, memory: size }) {
  const isNamed = (part) => name.toUpperCase().includes(part);
  const { types = [], notTypes = [] } = slices;
  const isAccepted =
    slices.vendor === vendor && (!types.length || types.some(isNamed)) && !notTypes.some(isNamed);
  if (!isAccepted || slices.memory > size) return 0;
  const ofMemory = slices.memory ? slices.memory / size : slices.percent / 100;
  return slices.count * (Math.max(ofMemory, slices.cores / 100) || 1);
}
