// The page's one state. Everything on the screen is drawn from it, and only `change` changes it.

import { addressOf, placeAt } from "./address.js";
import { loadItem, storeItem } from "./storage.js";

// How a view is arranged. It starts afresh at each new place.
const ARRANGEMENT = { find: "", touched: [], allFeatures: false, allReasons: false, copied: null };

export const state = {
  key: loadItem("key"),
  place: placeAt(location.hash),
  // The latest request of each purpose, and what became of it. See requests.js.
  requests: {},
  // The file's table stays as it is while one of its rows is open.
  findRow: "",
  pages: 1,
  download: null,
  ...ARRANGEMENT,
};

let draw;

export function watch(drawing) {
  draw = drawing;
  addEventListener("popstate", () => change({ place: placeAt(location.hash), ...ARRANGEMENT }));
  draw();
}

export function change(changes) {
  Object.assign(state, changes);
  draw();
}

// Changes the place without adding a step to the browser's history.
export function replacePlace(changes, others = {}) {
  change({ ...others, place: { ...state.place, ...changes } });
  history.replaceState(null, "", addressOf(state.place));
}

// Moves to a new place, from which Back returns.
export function navigate(changes, others = {}) {
  const place = { ...state.place, ...changes };
  history.pushState(null, "", addressOf(place));
  change({ ...ARRANGEMENT, ...others, place });
}

// The file comes along, so that two models can be tried on it.
export function openModel(model) {
  const { view, file } = state.place;
  navigate({ ...placeAt(""), model, view, file }, { findRow: "", pages: 1 });
}

export function setKey(key) {
  storeItem("key", key);
  change({ key, requests: {} });
}
