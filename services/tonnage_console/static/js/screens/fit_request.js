// Turns the fields of "Will it fit?" into a pod, as one would write it for the chosen model's vendor.

const WHOLE_NUMBER = /^\d{1,7}$/;
const QUANTITY = /^\d{1,12}(\.\d{1,3})?(m|[kMGT]|[KMGT]i)?$/;
const NAME = /^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$/;

// By field: the form of its value, and what to say of any other.
const FORMS = {
  cards: [WHOLE_NUMBER, "A whole number"],
  memory: [WHOLE_NUMBER, "A whole number of MiB"],
  cores: [/^(100|\d?\d)$/, "From 0 to 100"],
  cpu: [QUANTITY, "Such as 4 or 500m"],
  ram: [QUANTITY, "Such as 16Gi"],
  in: [NAME, "A namespace's name"],
  priority: [NAME, "A PriorityClass's name"],
};

export const FIELDS = Object.keys(FORMS);

/** Return what is wrong with a field's value, or "". Any field may be empty. */
export function faultOf(name, value) {
  const [form, advice] = FORMS[name];
  return !value || form.test(value) ? "" : advice;
}

/** Return the pod. `model` is a name, or "" for any model of the `vendor`, and `models` are all the names. */
export function podFor(fields, vendor, model, models) {
  const limits = present({
    [vendor.count]: fields.cards || "1",
    [vendor.memory]: fields.memory && String(Math.ceil(fields.memory / vendor.memoryFactor)),
    [vendor.cores]: fields.cores,
  });
  // A selector matches every model whose name contains it, so A10 needs to rule out A100.
  const longer = models.filter(
    (other) => other !== model && other.toUpperCase().includes(model.toUpperCase()),
  );
  const annotations = model && present({ [vendor.types]: model, [vendor.notTypes]: longer.join(",") });
  const resources = present({ requests: present({ cpu: fields.cpu, memory: fields.ram }), limits });
  return {
    apiVersion: "v1",
    kind: "Pod",
    metadata: present({ name: "will-it-fit", namespace: fields.in, annotations }),
    spec: present({ priorityClassName: fields.priority, containers: [{ name: "main", resources }] }),
  };
}

/** Return an object without the entries whose key or value is empty, or "" if none is left. */
function present(entries) {
  const kept = Object.entries(entries).filter(([key, value]) => key && value);
  return kept.length ? Object.fromEntries(kept) : "";
}

/** Return the lines of YAML for a value made of objects, lists of objects and strings. */
export function yamlLines(value) {
  if (Array.isArray(value))
    return value.flatMap((item) => yamlLines(item).map((line, index) => (index ? "  " : "- ") + line));
  return Object.entries(value).flatMap(([key, each]) =>
    typeof each === "string"
      ? `${key}: ${JSON.stringify(each)}`
      : [`${key}:`, ...yamlLines(each).map((line) => `  ${line}`)],
  );
}
