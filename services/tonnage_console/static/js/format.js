// Numbers, amounts and times, as words.

export const UNKNOWN = "–";

const formats = [0, 1, 2].map((digits) => new Intl.NumberFormat("en", { maximumFractionDigits: digits }));

/** Return an amount, with fewer decimals the larger it is. */
export function number(value) {
  if (value === null || value === undefined) return UNKNOWN;
  if (value > 0 && value < 0.005) return "<0.01";
  const size = Math.abs(value);
  return formats[size >= 1000 ? 0 : size >= 1 ? 1 : 2].format(value);
}

/** Return an amount for a column: as `number` does, but keeping ".0" so that the points line up. */
export function aligned(value) {
  const text = number(value);
  return /^[1-9]\d{0,2}$/.test(text) ? `${text}.0` : text;
}

/** Return a count with its noun, as in "1 pod" or "1,200 pods". */
export function counted(count, noun) {
  const amount = number(count);
  return `${amount} ${noun}${amount === "1" ? "" : "s"}`;
}

/** Return `part` in percent of `whole`, which is unknown if there is no whole. */
export function percent(part, whole) {
  return whole > 0 && part !== null ? `${Math.round((100 * part) / whole)}%` : UNKNOWN;
}

/** Return an amount of memory, given in MiB. */
export function memory(mebibytes) {
  return mebibytes >= 1024
    ? `${formats[1].format(mebibytes / 1024)} GiB`
    : `${formats[0].format(mebibytes)} MiB`;
}

/** Return a length of time in its largest unit of which it has two. */
export function duration(seconds) {
  const units = [
    ["d", 86_400],
    ["h", 3600],
    ["min", 60],
  ];
  const [unit, length] = units.find(([, each]) => seconds >= 2 * each) ?? ["s", 1];
  return `${Math.max(0, Math.floor(seconds / length))} ${unit}`;
}

/** Return the text as a sentence, with a capital and a full stop. */
export function sentence(text) {
  return text.charAt(0).toUpperCase() + text.slice(1) + (/[.?!]$|^$/.test(text) ? "" : ".");
}

/** Return the first few names, and how many more there are of `count` in all. */
export function firstNames(names, count = names.length, shown = 3) {
  const first = names.slice(0, shown);
  return first.join(", ") + (count > first.length ? ` and ${number(count - first.length)} more` : "");
}

/** Return the sum of what `amount` gives for each item. */
export function sum(items, amount) {
  return items.reduce((total, item) => total + amount(item), 0);
}
