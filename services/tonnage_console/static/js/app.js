// Starts the console, and draws it again whenever the address or an answer changes.

import { currentScreen, followLinks, go, here, parameter } from "./address.js";
import { patch } from "./dom.js";
import { listenToKeys, movePanelFocus } from "./keyboard.js";
import { settle, watchReadings } from "./live.js";
import { fit } from "./screens/fit.js";
import { fleet } from "./screens/fleet.js";
import { overview } from "./screens/overview.js";
import { queues } from "./screens/queues.js";
import { usage } from "./screens/usage.js";
import { waiting } from "./screens/waiting.js";
import { readSession } from "./session.js";
import { shell } from "./shell.js";
import { applyTheme } from "./theme.js";

const SCREENS = [
  { path: "", title: "Overview", draw: overview },
  { path: "fleet", title: "Fleet", draw: fleet },
  { path: "queues", title: "Queues", draw: queues },
  { path: "waiting", title: "Waiting", draw: waiting },
  { path: "usage", title: "Usage", draw: usage },
  { path: "fit", title: "Will it fit?", draw: fit },
];

function draw() {
  const screen = SCREENS.find(({ path }) => path === currentScreen());
  const session = readSession().data;
  const content = screen.draw();
  const readings = settle();
  const isForbidden = readings.some(({ failure }) => failure?.reason === "Forbidden");
  if (isForbidden && !parameter("ns") && session?.namespace) {
    // A tenant may not see the whole cluster, so show the namespace of their kubeconfig.
    go(here({ ns: session.namespace }), { replace: true });
    return;
  }
  document.title = [screen.title, parameter("ns"), "Tonnage"].filter(Boolean).join(" · ");
  patch(
    document.getElementById("app"),
    shell({ screens: SCREENS, screen, session, readings, content, draw }),
  );
  movePanelFocus();
}

applyTheme();
followLinks();
listenToKeys(SCREENS);
watchReadings(draw);
addEventListener("popstate", draw);
draw();
