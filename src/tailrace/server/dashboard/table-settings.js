// A table's mode and columns.

import { get, path } from "./api.js";
import { Columns } from "./columns.js";
import { h } from "./dom.js";
import { Modal } from "./modal.js";
import { field, select } from "./parts.js";
import { Review } from "./review.js";
import { state } from "./store.js";

const MODES = [
  ["unpacked", "A column for each attribute"],
  ["packed", "Packed into one JSON column"],
];
const SYNC_MODES = [
  ["SOFT_DELETE", "Current rows, deletes flagged"],
  ["HISTORY", "Every version of every item"],
];

export async function configureTable({ id, status }, name) {
  const modal = new Modal();
  const address = path`connections/${id}/tables/${name}`;
  const review = new Review(modal, "PATCH", address);
  const columns = new Columns(modal);
  const settings = {};
  const isStopped = status.tasks.some(({ table, code }) => table === name && code === "settings");
  let [table, sampling] = [null, "Reading a sample of the table…"];

  function setting(key, label, options) {
    const choose = modal.handler((value) => (value === table[key] ? delete settings[key] : (settings[key] = value)));
    return field(label, select(options, settings[key] ?? table[key], choose, { disabled: state.service.read_only }));
  }

  function describe() {
    const body = { ...settings, columns: columns.changes() };
    const isChanged = Object.keys({ ...settings, ...body.columns }).length > 0;
    review.follow(isChanged || isStopped || table?.enabled === false ? body : null);
    const stored = table?.name_in_destination;
    return {
      title: name,
      subtitle: table?.enabled ? stored && `Replicated as ${stored}` : table && "Not selected",
      body: table && [
        h("div.pair", null, setting("mode", "Mode", MODES), setting("sync_mode", "Keep", SYNC_MODES)),
        h("div.spread", null, h("h3", null, "Columns"), h("p.hint", { role: "status" }, sampling)),
        columns.view("No column yet"),
        !state.service.can_hash && h("p.hint", null, "Hashing needs TAILRACE_HASH_SECRET in the environment."),
      ],
      review: table && review.view({ fixes: (consequence) => columns.fixes(consequence) }),
      submit: {
        text: "Save",
        isOff: !(isChanged && review.isAccepted),
        run: () => modal.attempt(() => review.commit(), `${name} is saved.`),
      },
    };
  }

  await modal.attempt(async () => {
    const [found, stored] = await Promise.all([get(address), get(`${address}/columns?sample=false`)]);
    table = found;
    columns.take(stored.items);
  });
  modal.show(describe);
  try {
    const { items, sample_error: error } = await get(`${address}/columns?sample=true`, { isSlow: true });
    columns.take(items);
    sampling = error && `No sample could be read. ${error}`;
  } catch (error) {
    sampling = `No sample could be read. ${error.message}`;
  }
  modal.draw();
}
