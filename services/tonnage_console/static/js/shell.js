// What surrounds every screen: the navigation, the namespace, and whether the page is live.

import { screenAddress } from "./address.js";
import { namespaceForm } from "./controls.js";
import { h, svg } from "./dom.js";
import { sentence } from "./format.js";
import { refresh } from "./live.js";
import { currentTheme, nextTheme } from "./theme.js";

/** Return the page's elements, around a screen's `content`. `draw` draws the page again. */
export function shell({ screens, screen, session, readings, content, draw }) {
  const stale =
    readings.find(({ data, failure }) => data && failure) ?? readings.find(({ isLate }) => isLate);
  return [
    h("button.skip", { onclick: () => document.querySelector("main").focus() }, "Skip to the content"),
    h(
      "header.top",
      h("span.brand", { title: session?.server }, h("img", { src: "static/icon.svg", alt: "" }), "Tonnage"),
      h(
        "nav",
        { "aria-label": "Screens" },
        screens.map((each, index) => tab(each, index, screen)),
      ),
      h("div.tools", connection(readings), namespaceForm(), themeButton(draw)),
    ),
    h("div.notices", { role: "alert" }, stale && staleNotice(stale)),
    h("main", { key: screen.path, tabindex: -1, class: stale && "stale" }, content),
  ];
}

function tab({ path, title }, index, current) {
  const properties = { "aria-current": path === current.path && "page", "aria-keyshortcuts": index + 1 };
  return h("a", { key: path, href: screenAddress(path), ...properties }, title);
}

function connection(readings) {
  const failures = readings.map(({ failure }) => failure).filter(Boolean);
  let [state, word] = ["live", "Live"];
  if (failures.some(({ isOutage }) => isOutage)) [state, word] = ["down", "Disconnected"];
  else if (failures.some(({ status }) => status === 401 || status === 403))
    [state, word] = ["down", "No access"];
  else if (readings.some(({ isLate }) => isLate)) [state, word] = ["loading", "Delayed"];
  else if (readings.some(({ data, failure }) => !data && !failure)) [state, word] = ["loading", "Loading"];
  return h("span.connection", { "data-state": state }, word);
}

function staleNotice({ failure, answeredAt }) {
  const time = answeredAt.toLocaleTimeString("en-GB");
  const why = failure ? sentence(failure.message) : "The next answer has yet to come.";
  return h(
    "p.notice",
    h("strong", failure ? "Disconnected. " : "Delayed. "),
    `This is how things stood at ${time}. ${why} `,
    h("button.link", { onclick: refresh }, "Try again now"),
  );
}

function themeButton(draw) {
  const label = `Theme: ${currentTheme()}`;
  const onclick = () => {
    nextTheme();
    draw();
  };
  const filled = { auto: "M8 2a6 6 0 0 1 0 12z", light: "", dark: "M8 2a6 6 0 0 1 0 12A6 6 0 0 1 8 2z" };
  const icon = svg(
    "svg",
    { viewBox: "0 0 16 16", "aria-hidden": "true" },
    svg("circle", { cx: 8, cy: 8, r: 6, fill: "none", stroke: "currentColor", "stroke-width": 1.5 }),
    svg("path", { d: filled[currentTheme()], fill: "currentColor" }),
  );
  return h("button.icon", { onclick, title: label, "aria-label": label }, icon);
}
