// Will it fit?: where a request would run now, or what stops it. Asking creates nothing and holds nothing.

import { parameter } from "../address.js";
import { viewAddress } from "../api.js";
import { field, menu, textBox } from "../controls.js";
import { h } from "../dom.js";
import { read } from "../live.js";
import { heading, section } from "../parts.js";
import { readSession } from "../session.js";
import { empty, whenRead } from "../states.js";
import { placement } from "./fit_answer.js";
import { FIELDS, faultOf, podFor, yamlLines } from "./fit_request.js";
import { flatModel, noCards, readOverview } from "./overview.js";

/** Draw the screen. */
export function fit() {
  const content = whenRead(readOverview(), (report) =>
    report.vendors.length ? question(report) : noCards(),
  );
  return [heading("Will it fit?", "Where one pod would run now. Nothing is created or held."), content];
}

function question({ models: rows, vendors }) {
  const models = rows.map(flatModel);
  const model = models.find(({ name }) => name === parameter("model"));
  const vendor = vendors.find(({ name }) => name === (model?.vendor ?? parameter("model"))) ?? vendors[0];
  const usualNamespace = parameter("ns") || readSession().data?.namespace || "default";
  const fields = Object.fromEntries(FIELDS.map((name) => [name, parameter(name).trim()]));
  fields.in ||= usualNamespace;
  const request = section("Request", null, form({ models, vendors, vendor, usualNamespace }));
  if (FIELDS.some((name) => faultOf(name, fields[name]))) {
    return h(
      "div.fit",
      request,
      h("div.answers", h("div.box", empty("Check the request", "A field says what it needs."))),
    );
  }
  const pod = podFor(
    fields,
    vendor,
    model?.name ?? "",
    models.map(({ name }) => name),
  );
  const address = viewAddress("placements", { namespace: fields.in });
  const reading = read("placement", address, { body: JSON.stringify({ pod }), seconds: 5 });
  const properties = { "aria-label": "Answer", "aria-busy": String(reading.isOutdated) };
  const answer = h("section.box", properties, whenRead(reading, placement));
  const manifest = section(
    "As a pod",
    "add an image to run it",
    h("pre", h("code", yamlLines(pod).join("\n"))),
  );
  return h("div.fit", request, h("div.answers", answer, manifest));
}

function form({ models, vendors, vendor, usualNamespace }) {
  const options = vendors.flatMap(({ name, types }, index) => [
    [index ? name : "", `Any ${name} card`],
    ...models.filter((model) => types && model.vendor === name).map((model) => [model.name, model.name]),
  ]);
  const text = (name, label, placeholder, hint) => {
    const fault = faultOf(name, parameter(name).trim());
    return field(label, textBox(name, { placeholder, "aria-invalid": fault ? "true" : null }), fault || hint);
  };
  return h(
    "form.fields",
    { onsubmit: (event) => event.preventDefault() },
    field("Model", menu("model", "Model", options)),
    text("cards", "Cards", "1"),
    vendor.memory ? text("memory", "Memory of each", "The default", "In MiB") : null,
    vendor.cores ? text("cores", "Cores of each", "The default", "In percent of a card") : null,
    text("cpu", "CPU", "None"),
    text("ram", "Host memory", "None"),
    text("in", "Namespace", usualNamespace, "Its quota and queue apply"),
    text("priority", "Priority class", "The default"),
  );
}
