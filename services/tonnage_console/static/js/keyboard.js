// The keys that work on every screen, and where the focus goes when a panel opens or closes.

import { go, screenAddress } from "./address.js";

const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

let openPanel = null;
let opener = null;

/** Let 1 to 6 choose a screen, / reach its search box, Escape close its panel, and arrows move in a list. */
export function listenToKeys(screens) {
  addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest("input, select")) return;
    const screen = screens[Number(event.key) - 1];
    if (screen) go(screenAddress(screen.path));
    else if (event.key === "/") document.querySelector("input[type=search]")?.focus();
    else if (event.key === "Escape") document.querySelector(".panel .close")?.click();
    else if (event.key in DIRECTIONS && event.target.matches("[data-arrows]")) step(event.target, event.key);
    else return;
    event.preventDefault();
  });
}

/** Focus the nearest item in a direction, preferring one that is in line with the current item. */
function step(current, key) {
  const [x, y] = DIRECTIONS[key];
  const from = current.getBoundingClientRect();
  let [nearest, least] = [null, Infinity];
  for (const item of document.querySelectorAll("[data-arrows]")) {
    const to = item.getBoundingClientRect();
    const [across, down] = [to.left - from.left, to.top - from.top];
    const ahead = across * x + down * y;
    const distance = ahead + 4 * Math.abs(across * y + down * x);
    if (ahead > 1 && distance < least) [nearest, least] = [item, distance];
  }
  nearest?.focus();
}

/** After drawing: focus a panel that has just opened, or what had opened the one that has just closed. */
export function movePanelFocus() {
  const panel = document.querySelector(".panel");
  if (panel === openPanel) return;
  if (panel) {
    if (document.activeElement !== document.body) opener = document.activeElement;
    panel.focus({ preventScroll: true });
    document.querySelector(".tile[aria-current], .selected")?.scrollIntoView({ block: "nearest" });
  } else if (opener?.isConnected && document.activeElement === document.body) {
    opener.focus({ preventScroll: true });
  }
  openPanel = panel;
}
