// A table's columns, and what the user wishes of each.

import { h } from "./dom.js";
import { NOTHING } from "./format.js";
import { button, input } from "./parts.js";
import { state } from "./store.js";

const TREATMENTS = {
  sync: { text: "Sync", body: { enabled: true, hashed: false } },
  hash: { text: "Hash", body: { enabled: true, hashed: true } },
  block: { text: "Block", body: { enabled: false } },
};

const treatmentOf = (column) => (column.enabled ? (column.hashed ? "hash" : "sync") : "block");
const newColumn = (name) => ({ name, path: name, enabled: true, isNew: true });
const isBarred = (column, treatment) =>
  (treatment === "block" && column.is_primary_key) || (treatment === "hash" && !state.service.can_hash);

export class Columns {
  #known = [];
  #wishes = new Map();
  #optional = new Set();
  #typed = "";

  constructor(modal) {
    this.modal = modal;
  }

  take(columns) {
    this.#known = columns;
  }

  /** The request's `columns`. A name that is typed counts before it is added, so that Save cannot drop it. */
  changes() {
    const wishes = new Map([...this.#wishes, ...this.#typedWish()]);
    const bodyOf = (name) => ({
      ...TREATMENTS[wishes.get(name)]?.body,
      ...(this.#optional.has(name) && { optional: true }),
    });
    return Object.fromEntries([...wishes.keys(), ...this.#optional].map((name) => [name, bodyOf(name)]));
  }

  view(empty) {
    const rows = this.#rows();
    return [
      h(
        "div.list",
        null,
        rows.map((column, place) => this.#row(column, place, rows)),
        !rows.length && h("p.empty", null, empty),
      ),
      !state.service.read_only && this.#adder(),
    ];
  }

  /** The buttons that say what is meant, where a consequence stops the change. */
  fixes({ kind, subject, remedy, stops }) {
    if (!stops || state.service.read_only) return [];
    const column = this.#find(subject);
    const fix = (text, change) => button(text, this.modal.handler(change));
    const wish = (text, treatment, { name } = column) =>
      !isBarred(this.#find(name), treatment) && fix(text, () => this.#wishes.set(name, treatment));
    const nearMisses = this.#known.filter((each) => each !== column && remedy?.includes(JSON.stringify(each.path)));
    const fixes = {
      copy: [wish("Hash it too", "hash"), wish("Block it too", "block"), wish("Keep it plain", "sync")],
      reveal: [wish("Hash it", "hash"), wish("Block it", "block"), wish("Reveal it", "sync")],
      unmet_rule: [
        fix("Remove the rule", () => this.#withdraw(column)),
        !this.#optional.has(column.name) && fix("Mark it optional", () => this.#optional.add(column.name)),
        ...nearMisses.map((each) => wish(`Keep ${each.name} plain`, "sync", each)),
      ],
    };
    return fixes[kind]?.filter(Boolean);
  }

  #find(name) {
    const known = this.#known;
    return known.find((each) => each.name === name) ?? known.find((each) => each.path === name) ?? newColumn(name);
  }

  #rows() {
    const added = [...this.#wishes.keys()].map((name) => this.#find(name)).filter((column) => column.isNew);
    return [...this.#known, ...added];
  }

  #wishFor(column) {
    return this.#wishes.get(column.name) ?? this.#typedWish().get(column.name);
  }

  #typedWish() {
    const column = this.#find(this.#typed.trim());
    const isMasked = (this.#wishes.get(column.name) ?? treatmentOf(column)) !== "sync";
    return new Map(column.name && !isMasked ? [[column.name, column.is_primary_key ? "hash" : "block"]] : []);
  }

  #withdraw(column) {
    this.#choose(column, "sync");
    this.#optional.delete(column.name);
    if (column.isNew) this.#wishes.delete(column.name);
  }

  #choose(column, treatment) {
    if (this.#find(this.#typed.trim()).name === column.name) this.#typed = "";
    if (treatment === treatmentOf(column) && !column.isNew) this.#wishes.delete(column.name);
    else this.#wishes.set(column.name, treatment);
  }

  /** The outermost map that holds it and is masked, as things would be saved. */
  #maskedParent(column) {
    const parent = column.parent != null && this.#find(column.parent);
    return parent && (this.#maskedParent(parent) || (this.#ownTreatment(parent) !== "sync" && parent));
  }

  #ownTreatment(column) {
    return this.#wishFor(column) ?? (column.is_inside_mask ? "sync" : treatmentOf(column));
  }

  #row(column, place, rows) {
    const parent = this.#maskedParent(column);
    const [own, outer] = [this.#ownTreatment(column), parent && this.#ownTreatment(parent)];
    const shown = outer && own !== "block" ? outer : own;
    const options = Object.entries(TREATMENTS).map(([value, { text }]) => {
      const disabled = state.service.read_only || isBarred(column, value) || Boolean(outer && value !== outer);
      const onchange = this.modal.handler(() => this.#choose(column, value));
      const props = { type: "radio", name: `column-${place}`, checked: value === shown, disabled, onchange };
      return h("label", null, h("input", props), text);
    });
    const tags = [column.is_primary_key && "key", (column.optional || this.#optional.has(column.name)) && "optional"];
    const note = parent ? `Follows ${parent.name}` : this.#sharing(column, rows);
    const classes = [column.parent != null && "inner", this.#wishFor(column) && "changed"];
    return h(
      "div.column",
      { key: column.name, class: classes.filter(Boolean).join(" ") },
      h(
        "span.name",
        null,
        column.name,
        tags.map((tag) => tag && h("span.tag", null, tag)),
        note && h("small", null, note),
      ),
      h("span.type", null, column.type ?? NOTHING),
      h("div.segments", { role: "radiogroup", "aria-label": column.name }, options),
    );
  }

  #sharing(column, rows) {
    if (!column.rule || column.is_inside_mask || this.#wishFor(column)) return null;
    const isAlike = (each) => each !== column && each.rule === column.rule && !each.is_inside_mask;
    const others = rows.filter((each) => isAlike(each) && !this.#wishFor(each)).map((each) => each.name);
    return others.length > 0 && `Shares the rule ${column.rule} with ${others.join(", ")}`;
  }

  #adder() {
    const label = "Another attribute, or a path such as address.street";
    const add = (event) => {
      const { form } = event.target;
      const { name } = this.#find(this.#typed.trim());
      for (const wish of this.#typedWish()) this.#wishes.set(...wish);
      this.#typed = "";
      this.modal.draw();
      const place = this.#rows().findIndex((column) => column.name === name);
      form.querySelector(`[name="column-${place}"]:checked`)?.focus();
    };
    const props = {
      placeholder: label,
      "aria-label": label,
      onkeydown: (event) => event.key === "Enter" && add(event),
    };
    const type = this.modal.handler((text) => (this.#typed = text));
    return h("div.adder", null, input(this.#typed, type, props), button("Add", add));
  }
}
