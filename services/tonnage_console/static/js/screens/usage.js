// Usage: card-hours over time, or the containers that hold slices and leave them idle.

import { parameter } from "../address.js";
import { choices } from "../controls.js";
import { heading } from "../parts.js";
import { cardHours } from "../usage/card_hours.js";
import { idleHolders } from "../usage/idle_holders.js";

/** Draw the screen. */
export function usage() {
  const isIdle = parameter("part") === "idle";
  const parts = choices("Report", [
    { text: "Card-hours", changes: { part: "" }, isCurrent: !isIdle },
    { text: "Idle holders", changes: { part: "idle" }, isCurrent: isIdle },
  ]);
  const { summary, download, content } = isIdle ? idleHolders() : cardHours();
  return [heading("Usage", summary, parts, download), content];
}
