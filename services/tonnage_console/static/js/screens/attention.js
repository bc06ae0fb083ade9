// The overview's list of what needs attention, the most serious first.

import { screenAddress } from "../address.js";
import { CARD_STATES } from "../card_states.js";
import { h } from "../dom.js";
import { counted, duration, firstNames, sentence } from "../format.js";
import { section, tag } from "../parts.js";
import { empty } from "../states.js";
import { workAddress, workName } from "../work.js";

const LONG_WAIT_SECONDS = 600;
const TONES = ["bad", "warning", "plain"];
const WORDS = { bad: "Fault", warning: "Check", plain: "Note" };

/** Draw the list, from the overview's report and the reading of the waiting work. */
export function attention(report, line) {
  const items = [...ofCards(report), ...ofWaste(report), ...ofLine(line)];
  items.sort((a, b) => TONES.indexOf(a.tone) - TONES.indexOf(b.tone));
  const item = ({ key, tone, title, detail, href }) =>
    h("li", { key }, tag(tone, WORDS[tone]), h("div", h("a", { href }, title), h("p.summary", detail)));
  const nothing = empty(
    "Nothing needs attention",
    "No card is closed, idle or stranded, and no work is stuck.",
  );
  return section("Needs attention", null, items.length ? h("ul.attention", items.map(item)) : nothing);
}

function* ofCards({ closed }) {
  for (const { state, cards, nodeCount, nodes } of closed) {
    const { tone, words, meaning } = CARD_STATES[state];
    const detail = `On ${firstNames(nodes, nodeCount)}. ${meaning}.`;
    const href = screenAddress("fleet", nodeCount === 1 ? { node: nodes[0] } : { show: "closed" });
    yield { key: state, tone, title: `${counted(cards, "card")} ${words}`, detail, href };
  }
}

function* ofWaste({ total, namespace, namespaces, omitted }) {
  if (total.idle > 0) {
    const holders = namespaces.filter(({ idle }) => idle > 0).sort((a, b) => b.idle - a.idle);
    const names = firstNames(holders.map((sums) => sums.namespace));
    const detail = names && `Held in ${names}${omitted && !namespace ? ", among others" : ""}.`;
    const href = screenAddress("usage", { part: "idle" });
    yield {
      key: "idle",
      tone: "warning",
      title: `${counted(total.idle, "card")} granted and idle`,
      detail,
      href,
    };
  }
  if (total.stranded > 0) {
    const detail = "The card or its node has run out of something else that a pod needs.";
    const href = screenAddress("fleet", { show: "stranded" });
    yield {
      key: "stranded",
      tone: "plain",
      title: `${counted(total.stranded, "card")} stranded`,
      detail,
      href,
    };
  }
}

function* ofLine({ data, failure }) {
  if (failure && !data) {
    const title = "The waiting work cannot be read";
    yield {
      key: "line",
      tone: "bad",
      title,
      detail: sentence(failure.message),
      href: screenAddress("waiting"),
    };
  }
  if (!data) return;
  const isStuck = ({ state }) => state === "never" || state === "invalid";
  const stuck = data.work.filter(isStuck);
  if (stuck.length) yield ofWork("stuck", "bad", stuck, "can never start as written");
  const long = data.work.filter((work) => !isStuck(work) && work.ageSeconds >= LONG_WAIT_SECONDS);
  if (long.length) yield ofWork("long", "warning", long, `waiting for over ${duration(LONG_WAIT_SECONDS)}`);
  const faulty = data.queues.filter(({ problems }) => problems.length);
  if (faulty.length) {
    const [title, detail] = [
      `${counted(faulty.length, "queue")} with a problem`,
      firstNames(faulty.map(({ name }) => name)),
    ];
    yield { key: "queues", tone: "bad", title, detail, href: screenAddress("queues") };
  }
}

function ofWork(key, tone, work, what) {
  const title = `${counted(work.length, "workload")} ${what}`;
  return { key, tone, title, detail: firstNames(work.map(workName)), href: workAddress(work[0]) };
}
