// Creating, scheduling, testing and deleting a connection.

import { call, path } from "./api.js";
import { h } from "./dom.js";
import { schedule } from "./format.js";
import { Modal, confirmReviewed } from "./modal.js";
import { button, field, icon, input, select } from "./parts.js";
import { linkTo, state } from "./store.js";

const FREQUENCIES = [0, 1, 5, 15, 30, 60, 120, 180, 360, 480, 720];

export function createConnection() {
  const modal = new Modal();
  const values = { id: "", source: "dynamodb://?region=", destination: "", include: "" };

  function text(key, label, placeholder, hint) {
    return field(
      label,
      input(values[key], (value) => (values[key] = value), { placeholder, required: key !== "include" }),
      hint,
    );
  }
  async function create() {
    const [id, source, destination] = [values.id, values.source, values.destination].map((value) => value.trim());
    const include = values.include.split(/[\s,]+/).filter(Boolean);
    const config = { source, destination, include: include.length ? include : null };
    await call("POST", "connections", { id, paused: true, config });
    location.hash = linkTo(id);
  }

  modal.show(() => ({
    title: "New connection",
    subtitle: "It begins paused, so that you can test it and choose what to hash or block.",
    body: [
      text("id", "Name", "sales"),
      text("source", "Source", "dynamodb://?region=eu-west-1", "The service's own AWS credentials are used."),
      text(
        "destination",
        "Destination",
        "sales.duckdb",
        "A DuckDB file, a folder that ends in .iceberg, or a destination that the operator has configured.",
      ),
      text("include", "Tables", "orders, shop-*", "Names and patterns."),
    ],
    submit: { text: "Create", run: () => modal.attempt(create, "The connection is created. Resume it to begin.") },
  }));
}

export function configureConnection(connection) {
  const modal = new Modal();
  const address = path`connections/${connection.id}`;
  const before = connection.sync_frequency ?? 0;
  const isReadOnly = state.service.read_only;
  const options = [...new Set([...FREQUENCIES, before])]
    .sort((a, b) => a - b)
    .map((each) => [`${each}`, schedule(each)]);
  let [minutes, tests] = [before, null];

  const test = () => modal.attempt(async () => (tests = (await call("POST", `${address}/test`)).setup_tests));
  const save = () => call("PATCH", address, { sync_frequency: minutes || null });
  function remove() {
    confirmReviewed({
      title: `Delete ${connection.id}?`,
      subtitle: `From ${state.service.file}`,
      verb: "Delete",
      tone: "danger",
      method: "DELETE",
      target: address,
      done: `${connection.id} is deleted.`,
    });
  }

  modal.show(() => ({
    title: `Settings of ${connection.id}`,
    subtitle: `Kept in ${state.service.file}`,
    body: [
      field(
        "Schedule",
        select(
          options,
          `${minutes}`,
          modal.handler((value) => (minutes = Number(value))),
          { disabled: isReadOnly },
        ),
        "A DynamoDB stream keeps changes for 24 hours.",
      ),
      h("div.spread", null, h("h3", null, "Access"), button("Test connection", test, { isOff: modal.isBusy })),
      h("p.hint", { role: "status" }, modal.isBusy ? "Working…" : verdict(tests)),
      tests &&
        h("div.list", { tabindex: 0, role: "group", "aria-label": "Results" }, failuresFirst(tests).map(finding)),
    ],
    extra: button("Delete", remove, { class: "quiet bad", isOff: isReadOnly }),
    submit: { text: "Save", isOff: minutes === before, run: () => modal.attempt(save, "The schedule is saved.") },
  }));
}

const hasFailed = (test) => test.status === "FAILED";
const failuresFirst = (tests) => tests.toSorted((a, b) => hasFailed(b) - hasFailed(a));

function verdict(tests) {
  if (!tests) return "The test tries source, stream and destination. It changes nothing.";
  const failures = tests.filter(hasFailed).length;
  return failures ? `${failures} of ${tests.length} checks failed.` : "Every check passed.";
}

function finding({ table, title, status, message }) {
  const hasPassed = status === "PASSED";
  return h(
    "div.finding",
    null,
    h(
      "span.badge",
      { class: hasPassed ? "good" : "bad", role: "img", "aria-label": status },
      icon(hasPassed ? "check" : "close"),
    ),
    h("div.text", null, h("strong", null, table ? `${table}: ${title}` : title), h("p.muted", null, message)),
  );
}
