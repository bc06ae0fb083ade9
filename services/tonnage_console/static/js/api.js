// Asks the view, by way of the console's relay.

import { parameter, queryString } from "./address.js";

// Longer than the relay waits for the cluster.
const TIMEOUT_MS = 40_000;

/** A request that brought no answer. `status` is 0 if the console itself was not reached. */
export class Failure extends Error {
  constructor(status, reason, message) {
    super(message);
    this.status = status;
    this.reason = reason;
  }

  /** Whether the last answer may stay on the screen, since nobody has called it wrong or forbidden. */
  get isOutage() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

/** Return the address of one of the view's resources, by default in the page's namespace. */
export function viewAddress(resource, { namespace = parameter("ns"), name = "", query = {} } = {}) {
  const parts = ["api", ...(namespace ? ["namespaces", namespace] : []), resource, ...(name ? [name] : [])];
  return withToken(parts.map(encodeURIComponent).join("/"), query);
}

/** Return the namespace that an address from `viewAddress` asks about, or "". */
export function namespaceIn(address) {
  return decodeURIComponent(address.match(/^api\/namespaces\/([^/]+)/)?.[1] ?? "");
}

/** Return a relative address with a query, and with the page's token. */
export function withToken(path, query = {}) {
  return path + queryString({ ...query, token: parameter("token") });
}

/** Return `{ data, etag }`, or null if the answer is still the one that had `etag`. A `body` is posted. */
export async function ask(address, { body, etag, signal }) {
  const headers = { Accept: "application/json", "Content-Type": "application/json" };
  if (etag) headers["If-None-Match"] = etag;
  let response, text;
  try {
    response = await fetch(address, {
      method: body ? "POST" : "GET",
      body,
      headers,
      redirect: "manual",
      signal: AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MS)]),
    });
    text = await response.text();
  } catch {
    throw new Failure(0, "", "the console does not answer");
  }
  if (response.status === 304) return null;
  // An authenticating proxy redirects to its login page once a session has ended.
  if (response.type === "opaqueredirect") throw new Failure(401, "Unauthorized", "the session has ended");
  const data = parsed(text);
  if (response.ok && data) return { data, etag: response.headers.get("ETag") };
  const message = data?.message ?? (text.trim().slice(0, 200) || `HTTP ${response.status}`);
  throw new Failure(response.ok ? 502 : response.status, data?.reason ?? "", message);
}

function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return null;
  }
}
