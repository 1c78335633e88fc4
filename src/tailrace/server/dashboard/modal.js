// The one dialog. The browser keeps the focus inside it, closes it on Escape, and hands the focus back.

import { h, render } from "./dom.js";
import { button, notice } from "./parts.js";
import { Review } from "./review.js";
import { refresh, toast } from "./store.js";

const element = document.getElementById("dialog");
let open = null;

element.addEventListener("close", () => element.open || open.leave());

export class Modal {
  error = null;
  isBusy = false;
  #life = new AbortController();
  /** Aborted once it is closed or replaced. */
  signal = this.#life.signal;

  /** `describe` gives the title, subtitle, body, `submit` and other buttons, and a `review` to keep in sight. */
  show(describe) {
    open?.leave();
    open = this;
    this.describe = describe;
    render(element);
    this.draw();
    if (!element.open) element.showModal();
    element.querySelector("[autofocus], .body :is(input, select):enabled, button")?.focus();
  }

  leave() {
    this.#life.abort();
  }

  /** A handler that changes something, and then shows the result. */
  handler(change) {
    return (...values) => {
      change(...values);
      this.draw();
    };
  }

  /** With `done`, success closes the dialog and says so. */
  async attempt(work, done) {
    Object.assign(this, { isBusy: true, error: null }).draw();
    try {
      await work();
      if (done) {
        if (open === this) element.close();
        toast(done);
        refresh();
      }
    } catch (error) {
      this.error = error.message;
    }
    this.isBusy = false;
    this.draw();
  }

  draw() {
    if (open !== this) return;
    const { title, subtitle, body, review, extra, submit } = this.describe();
    const isOff = this.isBusy || submit.isOff;
    const run = (event) => event.target.form.reportValidity() && submit.run();
    const form = h(
      "form",
      // Only the button saves: Enter in a field or on a radio button would submit the form.
      { onsubmit: (event) => event.preventDefault(), "aria-busy": this.isBusy },
      h("header", null, h("h2", { id: "dialog-title" }, title), subtitle && h("p.muted", null, subtitle)),
      h("div.panes", null, body && h("div.body", null, body), review),
      h("div.problem", { role: "alert" }, this.error && notice("bad", "alert", "That did not work", [this.error])),
      h(
        "footer",
        null,
        h("div.extra", null, extra),
        button("Cancel", () => element.close()),
        button(submit.text, run, { class: submit.tone ?? "primary", isOff }),
      ),
    );
    render(element, form);
  }
}

export function confirm({ title, text, verb, work, done }) {
  const modal = new Modal();
  modal.show(() => ({
    title,
    body: h("p", null, text),
    submit: { text: verb, run: () => modal.attempt(work, done) },
  }));
}

/** Asks whether to send a request that has no body, and shows its dry run. */
export function confirmReviewed({ title, subtitle, verb, tone, method, target, done }) {
  const modal = new Modal();
  const review = new Review(modal, method, target);
  review.follow({});
  modal.show(() => ({
    title,
    subtitle,
    review: review.view({ title: `When you ${verb.toLowerCase()}` }),
    submit: { text: verb, tone, isOff: !review.isAccepted, run: () => modal.attempt(() => review.commit(), done) },
  }));
}
