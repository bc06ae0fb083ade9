// What the console's server says of itself.

import { withToken } from "./api.js";
import { read } from "./live.js";

/** Return the reading of the `server`, the context's `namespace`, and the meanings of `reasons`. */
export function readSession() {
  return read("session", withToken("session"), { seconds: 3600 });
}
