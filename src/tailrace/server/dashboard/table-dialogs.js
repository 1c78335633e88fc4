// Choosing tables, re-syncing one and taking one back.

import { call, get, path } from "./api.js";
import { h } from "./dom.js";
import { count, plural } from "./format.js";
import { Modal, confirm, confirmReviewed } from "./modal.js";
import { button, input } from "./parts.js";
import { Review } from "./review.js";
import { configureTable } from "./table-settings.js";

export function resync({ id, paused }, table) {
  confirmReviewed({
    title: `Re-sync ${table}?`,
    subtitle: paused && "The connection is paused.",
    verb: "Re-sync",
    method: "POST",
    target: path`connections/${id}/tables/${table}/resync`,
    done: `A re-sync of ${table} has been asked for.`,
  });
}

export function reclaim({ id }, table) {
  confirm({
    title: `Take ${table} back?`,
    text: "If the other process is still running, it stops syncing this table. Nothing is lost.",
    verb: "Take back",
    work: () => call("POST", path`connections/${id}/tables/${table}/reclaim`),
    done: `${table} is being taken back.`,
  });
}

export function chooseTables(connection) {
  const { id } = connection;
  const modal = new Modal();
  const review = new Review(modal, "PATCH", path`connections/${id}/tables`);
  const wishes = new Map();
  let tables = [];
  let search = "";

  function row({ name, enabled }) {
    const onchange = modal.handler(() => wishes.delete(name) || wishes.set(name, { enabled: !enabled }));
    const box = h("input", { type: "checkbox", checked: enabled !== wishes.has(name), onchange });
    const configure = () => configureTable(connection, name);
    return h(
      "div.spread",
      { key: name },
      h("label.choice", null, box, h("span.name", null, name)),
      button("Configure", configure, { class: "quiet", "aria-label": `Configure ${name}` }),
    );
  }
  const save = () => modal.attempt(() => review.commit(), "The tables are saved.");

  modal.show(() => {
    const found = tables.filter(({ name }) => name.toLowerCase().includes(search.toLowerCase()));
    const selected = tables.filter(({ name, enabled }) => enabled !== wishes.has(name));
    review.follow(wishes.size ? { tables: Object.fromEntries(wishes) } : null);
    return {
      title: "Choose tables",
      body: [
        input(
          search,
          modal.handler((text) => (search = text)),
          { placeholder: "Search", "aria-label": "Search" },
        ),
        h(
          "div.list",
          null,
          found.map(row),
          !found.length && h("p.empty", null, modal.isBusy ? "Listing…" : "No table"),
        ),
      ],
      review: review.view({ namesTables: true }),
      extra: h("span.muted", null, `${count(selected.length)} of ${plural(tables.length, "table")}`),
      submit: { text: "Save", isOff: !review.isAccepted, run: save },
    };
  });
  modal.attempt(async () => {
    tables = (await get(path`connections/${id}/tables`)).items; // these remain if the account may not be listed
    tables = (await call("POST", path`connections/${id}/reload`)).items;
  });
}
