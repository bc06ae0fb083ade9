// Waiting: the line in its order, and the explanation of the workload that is chosen.

import { here, parameter, screenAddress } from "../address.js";
import { menu, searchBox } from "../controls.js";
import { h } from "../dom.js";
import { counted, duration, number, sentence, sum } from "../format.js";
import { heading, table } from "../parts.js";
import { empty, whenRead } from "../states.js";
import { describeSlices, readWaiting, stateTag, workName } from "../work.js";
import { explanationPanel } from "./explanation.js";

const ROWS_A_PAGE = 100;

/** Draw the screen. */
export function waiting() {
  const reading = readWaiting({ seconds: 3, cursor: parameter("cursor") });
  const work = reading.data?.work ?? [];
  const options = (all, of) => [
    ["", all],
    ...[...new Set(work.map(of))]
      .filter(Boolean)
      .sort()
      .map((each) => [each, each]),
  ];
  const controls = [
    searchBox("filter", "Filter by name"),
    (parameter("queue") || work.some(({ queue }) => queue)) &&
      menu(
        "queue",
        "Queue",
        options("All queues", ({ queue }) => queue),
      ),
    menu(
      "state",
      "State",
      options("All states", ({ state }) => state),
    ),
  ];
  const chosen = parameter("work") && reading.data ? explanationPanel(parameter("work"), work) : null;
  return [
    heading("Waiting", reading.data && summary(reading.data), controls),
    h("div.split", h("div.primary", whenRead(reading, line)), chosen),
  ];
}

function summary({ work, total }) {
  if (!work.length) return null;
  const shown = `${counted(work.length, "workload")} of ${counted(
    sum(work, ({ pods }) => pods),
    "pod",
  )}, in the order of their turns`;
  return total > work.length ? `${shown} · ${number(total)} in the whole line` : shown;
}

function line({ work, cursor, total }) {
  if (!work.length && !parameter("cursor")) {
    const fit = h("a", { href: screenAddress("fit") }, "See whether a new pod would fit.");
    return h(
      "div.box",
      empty(total ? "Nothing is waiting here" : "Nothing is waiting", "Every pod has its cards. ", fit),
    );
  }
  const matching = work.filter(matchesFilters);
  const pages = Math.max(1, Math.ceil(matching.length / ROWS_A_PAGE));
  const page = Math.min(Math.max(parseInt(parameter("page"), 10) || 1, 1), pages);
  const rows = matching.slice((page - 1) * ROWS_A_PAGE, page * ROWS_A_PAGE);
  const clear = h("a", { href: here({ filter: "", queue: "", state: "" }) }, "Clear the filters.");
  return h(
    "div.box",
    rows.length ? lineTable(rows) : empty("No workload matches", clear),
    pager(page, pages, cursor),
  );
}

function matchesFilters(work) {
  const isChosen = (name) => ["", work[name]].includes(parameter(name));
  return (
    isChosen("queue") &&
    isChosen("state") &&
    workName(work).includes(parameter("filter").trim().toLowerCase())
  );
}

function lineTable(rows) {
  const name = (work) => [
    h("a.row", { href: here({ work: workName(work) }), "data-arrows": true }, work.name),
    h("p.summary", work.namespace, work.kind === "gang" && ` · gang of ${number(work.pods)}`),
  ];
  const asks = ({ asks: all }) =>
    all.map((slices) => h("span.line", describeSlices(slices), h("span.detail", slices.types?.join(", "))));
  const columns = [
    { title: "#", class: "number position", cell: (work) => number(work.position) },
    { title: "Workload", class: "name", cell: name },
    rows.some(({ queue }) => queue) && { title: "Queue", class: "optional", cell: (work) => work.queue },
    { title: "Asks", class: "optional", cell: asks },
    { title: "Priority", class: "number optional secondary", cell: (work) => number(work.priority) },
    { title: "Waited", class: "number", cell: (work) => duration(work.ageSeconds) },
    { title: "State", cell: (work) => stateTag(work.state) },
    { title: "Obstacle", class: "prose optional secondary", cell: (work) => sentence(work.obstacle) },
  ];
  return table(columns, rows, { key: workName, isSelected: (work) => workName(work) === parameter("work") });
}

/** Return the links between pages. The view sends a long line in several parts, each of many pages. */
function pager(page, pages, cursor) {
  const link = (text, changes) => h("a.button", { key: text, href: here(changes) }, text);
  const links = [
    parameter("cursor") && link("Front of the line", { cursor: "", page: "" }),
    page > 1 && link("Earlier", { page: page - 1 }),
    page < pages ? link("Later", { page: page + 1 }) : cursor && link("Later", { cursor, page: "" }),
  ].filter(Boolean);
  return links.length > 0 && h("nav.pager", { "aria-label": "Pages" }, links);
}
