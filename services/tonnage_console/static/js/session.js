// What the console's server says of itself.

import { withToken } from "./api.js";
import { read } from "./live.js";

/** Return the reading of the `server`, the `namespace` of the kubeconfig's context, and the `reasons`' meanings. */
export function readSession() {
  return read("session", withToken("session"), { seconds: 3600 });
}
