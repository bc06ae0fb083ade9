// Why one workload waits, and what would let it start, in the words of `tonnage explain`.

import { viewAddress } from "../api.js";
import { h } from "../dom.js";
import { sentence } from "../format.js";
import { read } from "../live.js";
import { nodeLink, panel, tag } from "../parts.js";
import { whenRead } from "../states.js";
import { stateTag, workName } from "../work.js";

/** Draw the panel for NAMESPACE/POD or NAMESPACE/gang/NAME, which may have left the `line` by now. */
export function explanationPanel(chosen, line) {
  const [namespace, ...rest] = chosen.split("/");
  const [name, kind] = [rest.at(-1) ?? "", rest.length > 1 ? rest[0] : ""];
  const address = viewAddress("explanations", { namespace, name, query: { kind, as: "sections" } });
  const reading = read(`explanation ${chosen}`, address, { seconds: 10 });
  const work = line.find((each) => workName(each) === chosen);
  // This ends up in a command to copy, so it has only the parts of the address that the view has accepted.
  const asked = [namespace, kind, name].filter(Boolean).join("/");
  const subtitle = `${kind || "pod"} in ${namespace}`;
  return panel(
    "work",
    { key: chosen, title: name || chosen, subtitle },
    whenRead(reading, (answer) => body(answer, work, asked)),
  );
}

function body({ explanation, sections }, work, asked) {
  const { state, message, suggestions } = explanation;
  const verdict = work
    ? stateTag(work.state)
    : tag(["bound", "held", "fits"].includes(state) ? "good" : "plain", state);
  const part = ([title, lines]) =>
    h(
      "section",
      { key: title },
      h("h3", title),
      lines.map((text) => h("p", text)),
    );
  return h(
    "div.explanation",
    h("p.verdict", verdict, sentence(message)),
    suggestions.length > 0 &&
      h(
        "section.remedies",
        h("h3", "It would fit with any one of these"),
        h("ol", suggestions.map(suggestion)),
      ),
    Object.entries(sections).map(part),
    h("pre", h("code", `tonnage explain ${asked}`)),
  );
}

function suggestion({ changes, node }) {
  return h(
    "li",
    sentence(changes.map(({ text }) => text).join(", and ")),
    h("p.summary", "Checked on ", nodeLink(node)),
  );
}
