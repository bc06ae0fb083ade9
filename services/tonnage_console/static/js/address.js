// The page's address, which holds all of its state: the screen in the path, and the rest in the query.

// These go along to every screen.
const SHARED = ["ns", "token"];

/** Return the name of the current screen, which is "" for the overview. */
export function currentScreen() {
  return location.pathname.split("/").pop();
}

/** Return a parameter of the current address, or "". */
export function parameter(name) {
  return new URLSearchParams(location.search).get(name) ?? "";
}

/** Return the current address with some parameters changed. An empty value removes one. */
export function here(changes) {
  return build(currentScreen(), { ...Object.fromEntries(new URLSearchParams(location.search)), ...changes });
}

/** Return the address of a screen, in the current namespace. */
export function screenAddress(screen, parameters = {}) {
  return build(screen, {
    ...Object.fromEntries(SHARED.map((name) => [name, parameter(name)])),
    ...parameters,
  });
}

function build(screen, { token, ...parameters }) {
  return `./${screen}${queryString({ ...parameters, token })}`;
}

/** Return "?a=1&b=2" for the parameters that are not empty, or "" if all are. */
export function queryString(parameters) {
  const query = String(new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)));
  return query && `?${query}`;
}

/** Show another address. With `replace`, as for each letter typed, the back button skips the current one. */
export function go(address, { replace = false } = {}) {
  const before = currentScreen();
  history[replace ? "replaceState" : "pushState"](null, "", address);
  if (currentScreen() !== before) scrollTo(0, 0);
  dispatchEvent(new PopStateEvent("popstate"));
}

/** Follow links to the console's own screens without loading the page again. */
export function followLinks() {
  addEventListener("click", (event) => {
    const address = event.target.closest("a:not([download])")?.getAttribute("href");
    if (address?.startsWith("./") && !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey)) {
      event.preventDefault();
      go(address);
    }
  });
}
