// Controls that each stand for one parameter of the address.

import { currentScreen, go, here, parameter, screenAddress } from "./address.js";
import { h } from "./dom.js";

/** Return a box whose text is the parameter `name`. `properties` go to the input. */
export function textBox(name, properties = {}) {
  const oninput = ({ target }) => go(here({ [name]: target.value }), { replace: true });
  const fixed = { key: name, name, autocomplete: "off", spellcheck: "false", maxlength: 320 };
  return h("input", { ...fixed, value: parameter(name), oninput, ...properties });
}

/** Return the screen's search box, which the key / reaches. */
export function searchBox(name, label) {
  return textBox(name, { type: "search", placeholder: label, "aria-label": label, "aria-keyshortcuts": "/" });
}

/** Return a menu of `[value, text]` options. The address may name a value that is no longer among them. */
export function menu(name, label, options) {
  const chosen = parameter(name);
  const all = options.some(([value]) => value === chosen) ? options : [...options, [chosen, chosen]];
  return h(
    "select",
    { key: name, name, "aria-label": label, onchange: ({ target }) => go(here({ [name]: target.value })) },
    all.map(([value, text]) => h("option", { key: value, value, selected: value === chosen }, text)),
  );
}

/** Return a row of links, of which one is current. Each choice has `text`, `changes` and `isCurrent`. */
export function choices(label, all) {
  const link = ({ text, changes, isCurrent }) =>
    h("a", { href: here(changes), "aria-current": isCurrent && "true" }, text);
  return h("div.choices", { key: label, role: "group", "aria-label": label }, all.map(link));
}

/** Return a link that sets the parameter `name` to `value`, or clears it if it has that value. */
export function toggle(name, value, ...content) {
  const isOn = parameter(name) === value;
  const properties = {
    key: value,
    href: here({ [name]: isOn ? "" : value }),
    "aria-current": isOn && "true",
  };
  return h("a.chip", properties, content);
}

/** Return a control with its label above it, and any hint below. */
export function field(label, control, hint) {
  return h("label.field", { key: label }, h("span.label", label), control, hint && h("span.hint", hint));
}

/** Return the form that chooses the namespace. Enter submits it, with or without a `button`. */
export function namespaceForm(button) {
  const onsubmit = (event) => {
    event.preventDefault();
    go(screenAddress(currentScreen(), { ns: event.target.elements.ns.value.trim() }));
  };
  const input = textBox("ns", {
    oninput: null,
    placeholder: button ? "Namespace" : "All namespaces",
    "aria-label": "Namespace",
    pattern: "\\s*[a-z0-9]([\\-a-z0-9]{0,61}[a-z0-9])?\\s*",
    title: "A namespace's name, and then Enter",
  });
  return h("form.namespace", { onsubmit }, input, button && h("button.button", button));
}
