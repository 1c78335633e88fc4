// What the page knows, and how it is kept fresh.

import { call, get, path, token } from "./api.js";

const TOAST_MILLISECONDS = 6000;
const FILTERS = {
  All: [],
  Errors: ["failure", "recovery", "warning"],
  Schema: ["schema_change"],
  Masks: ["reveal", "scrub"],
  Rescued: ["rescue"],
  Gaps: ["gap"],
};
const NO_SERIES = { times: [], lag_seconds: [], rows_per_second: [] };
const FIRST_VIEW = { plotted: "", filter: "All", eventCount: 8, series: NO_SERIES, events: { items: [] } };

export const filters = Object.keys(FILTERS);
export const state = { service: null, connections: [], outage: null, signInError: null, ...FIRST_VIEW };
export const changes = new EventTarget();
export const redraw = () => changes.dispatchEvent(new Event("change"));

let latest = 0;
let toastTimer;

export function current() {
  const id = new URLSearchParams(location.hash.slice(1)).get("connection");
  return state.connections.find((each) => each.id === id) ?? state.connections[0];
}

export const linkTo = (id) => `#${new URLSearchParams({ connection: id })}`;

export function view(choices = FIRST_VIEW) {
  Object.assign(state, choices);
  redraw();
  return refresh();
}

export async function refresh() {
  const turn = ++latest;
  try {
    if (token.get()) await load((news) => turn === latest && Object.assign(state, news));
  } catch (error) {
    if (error.status === 401) signOut("That token is not the service's.");
    else if (error.status !== 404) state.outage = error.message; // what was just deleted is gone by the next refresh
  }
  redraw();
}

async function load(take) {
  const [service, connections] = await Promise.all([get("service"), get("connections?limit=1000")]);
  take({ service, connections: connections.items, outage: null });
  if (!current()) return;
  const { id, status } = current();
  if (!status.tables.some((table) => table.name === state.plotted)) take({ plotted: "" });
  const types = FILTERS[state.filter].map((type) => `&type=${type}`).join("");
  const [series, events] = await Promise.all([
    get(path`connections/${id}/series` + (state.plotted && path`?table=${state.plotted}`)),
    get(path`connections/${id}/events?limit=${state.eventCount}` + types),
  ]);
  take({ series, events });
}

export function signIn(value) {
  if (!/^[!-~]+$/.test(value)) return signOut("A token has only ASCII letters, digits and signs.");
  token.set(value);
  state.signInError = null;
  return refresh();
}

export function signOut(reason = null) {
  latest++;
  token.clear();
  document.getElementById("dialog").close();
  Object.assign(state, { service: null, connections: [], signInError: reason }, FIRST_VIEW);
  redraw();
}

export async function act(target, done) {
  try {
    await call("POST", target);
    toast(done);
  } catch (error) {
    toast(error.message);
  }
  await refresh();
}

export function toast(text) {
  const element = document.getElementById("toast");
  element.textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (element.textContent = ""), TOAST_MILLISECONDS);
}
