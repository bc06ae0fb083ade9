// Days in UTC, written as 2026-03-31, and the range of them that the address asks for.

import { parameter } from "../address.js";

export const USUAL_DAYS = 30;

const KEPT_DAYS = 400;
const DAY_MS = 86_400_000;
const short = new Intl.DateTimeFormat("en", { month: "short", day: "numeric", timeZone: "UTC" });

/** Return the `from` and `to` of the address, or else its last so many `days`. */
export function chosenRange() {
  const days = Math.min(Math.max(parseInt(parameter("days"), 10) || USUAL_DAYS, 1), KEPT_DAYS);
  const to = parameter("to") || dayAt(Date.now());
  return { from: parameter("from") || dayAt((Date.parse(to) || Date.now()) - (days - 1) * DAY_MS), to };
}

/** Return every day of a report's range or, if that is longer than days are kept, what its rows span. */
export function daysToDraw({ firstDay, lastDay, rows }) {
  const isTooLong = Date.parse(lastDay) - Date.parse(firstDay) > KEPT_DAYS * DAY_MS;
  const [first, last] = isTooLong ? [rows[0].day, rows.at(-1).day] : [firstDay, lastDay];
  const start = Date.parse(first);
  return Array.from({ length: (Date.parse(last) - start) / DAY_MS + 1 }, (_, index) =>
    dayAt(start + index * DAY_MS),
  );
}

/** Return a day as in "Mar 31". */
export function shortDay(day) {
  return short.format(Date.parse(day));
}

function dayAt(milliseconds) {
  return new Date(milliseconds).toISOString().slice(0, 10);
}
