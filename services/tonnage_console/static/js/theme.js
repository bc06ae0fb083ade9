// The choice of light or dark. It belongs to the browser, so the address leaves it out.

const KEY = "tonnage-theme";
const THEMES = ["auto", "light", "dark"];

/** Return "auto", which follows the system, "light" or "dark". */
export function currentTheme() {
  return document.documentElement.dataset.theme;
}

/** Apply the theme that was chosen last. */
export function applyTheme() {
  const stored = withStorage((storage) => storage.getItem(KEY));
  document.documentElement.dataset.theme = THEMES.includes(stored) ? stored : "auto";
}

/** Change to the next theme, and remember it. */
export function nextTheme() {
  const theme = THEMES[(THEMES.indexOf(currentTheme()) + 1) % THEMES.length];
  document.documentElement.dataset.theme = theme;
  withStorage((storage) => storage.setItem(KEY, theme));
}

function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null; // A browser may be set to store nothing.
  }
}
