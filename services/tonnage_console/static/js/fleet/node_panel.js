// The details of one node: who is on each of its cards, and what they use.

import { here } from "../address.js";
import { viewAddress } from "../api.js";
import { swatch } from "../bars.js";
import { cardStateTag } from "../card_states.js";
import { h } from "../dom.js";
import { counted, duration, memory, number } from "../format.js";
import { read } from "../live.js";
import { panel } from "../parts.js";
import { whenRead } from "../states.js";
import { cardBar, readCard } from "./cards.js";

/** Return the reading of a node's cards and their slices. */
export function readNodeDetails(name) {
  return read(`node ${name}`, viewAddress("nodes", { name }));
}

/** Draw the panel. */
export function nodePanel(name) {
  const reading = readNodeDetails(name);
  const heading = { key: name, title: name, subtitle: reading.data && describeNode(reading.data) };
  return panel(
    "node",
    heading,
    whenRead(reading, ({ cards }) => h("ol.cards", cards.map(card))),
  );
}

function describeNode({ cards, path, freeCpu, freeMemory }) {
  const models = Array.from(
    Map.groupBy(cards, ({ model }) => model),
    ([model, all]) => `${all.length} × ${model}`,
  );
  const host = freeCpu !== null && `${counted(freeCpu, "CPU")} and ${memory(freeMemory)} not requested`;
  return [models.join(", "), path.join(" › "), host].filter(Boolean).map((line) => h("span.line", line));
}

function card({ id, index, state, picture, memory: size, cores, slices }) {
  const summary = slices.length ? describeLeft(size, cores) : "empty";
  const head = h(
    "div.title",
    h("h3", { title: id }, index < 0 ? id : `Card ${index}`),
    cardStateTag(state) ?? h("span.detail", summary),
  );
  return h("li", { key: id }, head, cardBar(readCard(picture)), h("ul.slices", slices.map(slice)));
}

function describeLeft(size, cores) {
  const [memoryLeft, coresLeft] = [size, cores].map(({ taken, total }) => Math.max(total - taken, 0));
  const left = [size.total && memory(memoryLeft), cores.total && counted(coresLeft, "core")].filter(Boolean);
  return memoryLeft || coresLeft ? `${left.join(" and ")} left` : "full";
}

function slice(each) {
  const { kind, namespace, pod, gang } = each;
  const find = (text, name) => h("a", { href: here({ find: name }) }, text);
  const who = pod ? find(`${namespace}/${pod}`, `${namespace}/${pod}`) : "Another namespace";
  const granted = [each.memory && memory(each.memory), each.cores && counted(each.cores, "core")]
    .filter(Boolean)
    .join(", ");
  const facts = [gang && ["gang ", find(gang, `${namespace}/gang/${gang}`)], pod && describeUse(each)].filter(
    Boolean,
  );
  return h(
    "li",
    { key: `${namespace}/${pod}` },
    swatch(kind),
    h("span.who", who),
    h("span.number", granted),
    facts.length > 0 &&
      h(
        "p.summary",
        facts.map((fact, index) => [index > 0 && " · ", fact]),
      ),
  );
}

function describeUse({ kind, leaving, usedMemory, usedCores, idleSeconds }) {
  if (kind === "starting") return "held for a pod that is on its way";
  if (leaving) return "ending";
  if (usedMemory === null) return "use not measured";
  if (idleSeconds) return `idle for ${duration(idleSeconds)}, with ${memory(usedMemory)} in use`;
  return `uses ${memory(usedMemory)}${usedCores === null ? "" : ` and ${number(usedCores)} cores`}`;
}
