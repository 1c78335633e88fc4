// What a change would do, as the service's dry run words it. Nothing is saved before its list has been shown.

import { call } from "./api.js";
import { h } from "./dom.js";
import { icon } from "./parts.js";

const QUIET_MILLISECONDS = 500;
const HARMFUL = ["reveal", "plain_copy", "scrub", "dropped_column", "closed_history", "ended_archive", "rounding"];

const rank = ({ stops, kind }) => (stops ? -1 : HARMFUL.includes(kind) ? HARMFUL.indexOf(kind) : HARMFUL.length);

export class Review {
  #wanted = null;
  #answer = { body: null };
  #asking = null;
  #timer;

  constructor(modal, method, target) {
    Object.assign(this, { modal, method, target });
  }

  /** Call it with the request's body whenever the dialog is drawn, or with null if there is nothing to ask. */
  follow(body) {
    const wanted = body && JSON.stringify(body);
    if (wanted === this.#wanted) return;
    this.#wanted = wanted;
    clearTimeout(this.#timer);
    this.#asking?.abort();
    if (wanted) this.#timer = setTimeout(() => this.#ask(), this.#asking ? QUIET_MILLISECONDS : 0);
  }

  get isAccepted() {
    return this.#isCurrent && Boolean(this.#answer.plan?.accepted);
  }

  /** It sends the very request whose list is shown. */
  async commit() {
    try {
      await call(this.method, this.target, JSON.parse(this.#answer.body));
    } catch (error) {
      this.#answer = { body: null }; // things are no longer as the list says
      this.#ask();
      throw error;
    }
  }

  /** `fixes` gives the buttons that get past a consequence. */
  view({ title = "When you save", fixes, namesTables } = {}) {
    const { plan, error } = this.#wanted ? this.#answer : {};
    const isChecking = Boolean(this.#wanted) && !this.#isCurrent;
    const line = (tone, { table, text, remedy }, buttons) =>
      h(
        "li",
        { class: tone },
        icon(tone === "plain" ? "info" : "alert"),
        h(
          "div.text",
          null,
          h("p", null, namesTables && table && h("strong", null, `${table}: `), text),
          remedy && h("p.muted", null, remedy),
          buttons?.length > 0 && h("div.fixes", null, buttons),
        ),
      );
    const lines = [
      ...(error ? [line("bad", { text: error })] : []),
      ...(plan?.consequences ?? [])
        .toSorted((a, b) => rank(a) - rank(b))
        .map((each) => line(each.stops ? "bad" : HARMFUL.includes(each.kind) ? "warn" : "plain", each, fixes?.(each))),
      ...(plan?.unchecked ?? []).map(({ table, message }) => line("warn", { table, text: message })),
    ];
    const isRefused = error || plan?.accepted === false;
    const heading = isChecking ? "Checking…" : isRefused ? "This cannot go ahead" : title;
    return h(
      "section.review",
      { "aria-label": "Consequences", "aria-live": "polite", "aria-busy": isChecking, class: !this.#wanted && "idle" },
      h("h3", null, heading, lines.length > 1 && h("span.tag", null, lines.length)),
      lines.length
        ? h("ul", { tabindex: 0 }, lines)
        : !isChecking && h("p.muted", null, plan ? "The dry run lists no consequence." : "Nothing is changed yet."),
    );
  }

  get #isCurrent() {
    return Boolean(this.#wanted) && this.#answer.body === this.#wanted;
  }

  /** It may read a sample of the source, so it is given up once its answer is not wanted. */
  async #ask() {
    if (!this.#wanted || this.#isCurrent) return;
    this.#asking = new AbortController();
    const [body, signal] = [this.#wanted, AbortSignal.any([this.#asking.signal, this.modal.signal])];
    const answer = await call(this.method, `${this.target}?dry_run=true`, JSON.parse(body), { signal }).then(
      (plan) => ({ body, plan }),
      (error) => ({ body, error: error.message }),
    );
    if (signal.aborted) return;
    this.#answer = answer;
    this.modal.draw();
  }
}
