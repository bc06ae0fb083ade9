// What stands in for an answer that is still to come, is empty, or has failed.

import { parameter } from "./address.js";
import { namespaceIn } from "./api.js";
import { namespaceForm } from "./controls.js";
import { h } from "./dom.js";
import { sentence } from "./format.js";
import { refresh } from "./live.js";

/** Return `draw(data)` once the reading has data, and until then its loading or failed state. */
export function whenRead(reading, draw) {
  if (reading.data) return draw(reading.data);
  return reading.failure ? failed(reading.failure, reading.address) : loading();
}

/** Return the state of an answer that holds nothing, with what that means or what to do. */
export function empty(title, ...advice) {
  return state("empty", title, h("p", advice));
}

function loading() {
  const lines = [40, 90, 70].map((width) => h("span", { style: { width: `${width}%` } }));
  return h("div.loading", { role: "status", "aria-busy": "true" }, h("p", "Loading…"), lines);
}

function failed({ status, reason, message, isOutage }, address) {
  const said = h("p.said", sentence(message));
  if (reason === "WrongToken") {
    const advice = h(
      "p",
      "Each run of ",
      h("code", "tonnage console"),
      " prints a new one. Open that, whole.",
    );
    return state("forbidden", "This address is not valid", advice);
  }
  if (status === 401) {
    const again = h("button.button", { onclick: () => location.reload() }, "Reload");
    return state("forbidden", "You are not logged in", h("p", "Log in to the cluster again."), said, again);
  }
  if (status === 403) return forbidden(namespaceIn(address), said);
  if (isOutage) {
    const advice = status
      ? "The cluster or Tonnage's view is not answering."
      : "The console may have been stopped.";
    const again = h("button.button", { onclick: refresh }, "Try again now");
    return state("disconnected", "Disconnected", h("p", `${advice} This page keeps trying.`), said, again);
  }
  // A cluster without the view has nothing at its path, and its 404 is then plain text.
  if (status === 404 && !reason) {
    const advice = h(
      "p",
      "Install or upgrade Tonnage's chart, and check it with ",
      h("code", "tonnage doctor"),
      ".",
    );
    return state("missing", "This cluster does not serve Tonnage's view", advice);
  }
  return state("missing", status === 404 ? "Not found" : "That cannot be answered", said);
}

function forbidden(namespace, said) {
  const scope = namespace ? `namespace ${namespace}` : "the whole cluster";
  const advice = h("p", "You can see any namespace in which you may list pods.");
  const form = namespace === parameter("ns") && namespaceForm("Show it");
  return state("forbidden", `You may not see ${scope}`, advice, form, said);
}

function state(kind, title, ...content) {
  return h(
    "div.state",
    { key: `state ${kind}`, "data-state": kind, role: "status" },
    h("h2", title),
    content,
  );
}
