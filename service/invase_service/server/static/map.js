// The selection map of a CSV: features across, rows down, and rows that select alike together.

import { json } from "./api.js";
import { byId, element, percent } from "./dom.js";

const BANDS = 40;
const HEIGHT = 420;

export function offerMap(model) {
  const clear = () => ["rows-error", "rows-note", "map"].forEach((id) => byId(id).replaceChildren());
  clear();
  byId("rows-file").value = "";
  byId("rows-file").onchange = async ({ target: { files: [file] } }) => {
    clear();
    if (!file) return;
    try {
      byId("rows-note").textContent = "Explaining…";
      const { explanations, notes } = await json(`models/${encodeURIComponent(model.name)}/explain-csv`, file);
      draw(explanations, notes);
    } catch (error) {
      clear();
      byId("rows-error").textContent = error.message;
    }
  };
}

function tally(items) {
  const counts = new Map();
  for (const item of items) counts.set(item, (counts.get(item) ?? 0) + 1);
  return [...counts].sort((a, b) => b[1] - a[1]);
}

function draw(explanations, notes) {
  const total = explanations.length;
  const features = tally(explanations.flatMap((e) => e.selected_features)).map(([name]) => name);
  const pattern = (e) => features.map((name) => Number(e.selected_features.includes(name))).join("");
  const groups = [...Map.groupBy(explanations, pattern)].sort((a, b) => b[1].length - a[1].length);
  const shown = groups.slice(0, BANDS).sort((a, b) => b[0].localeCompare(a[0]));

  const head = element("tr", {}, ...features.map((name) => element("th", { scope: "col", title: name }, element("span", {}, name))));
  const bands = shown.map(([marks, rows]) => {
    const cells = [...marks].map((mark) => element("td", mark === "1" ? { className: "on", ariaLabel: "selected" } : {}));
    const band = element("tr", {}, ...cells, element("th", { scope: "row" }, describe(rows, total)));
    band.style.height = `${(HEIGHT * rows.length) / total}px`;
    return band;
  });
  byId("map").replaceChildren(element("table", {}, element("thead", {}, head), element("tbody", {}, ...bands)));

  const warned = explanations.filter((e) => e.warnings.length).length;
  byId("rows-note").textContent = [
    `${total.toLocaleString("en")} rows, with ${groups.length} different selections${groups.length > BANDS ? `; the ${BANDS} commonest are drawn` : ""}.`,
    "Features that are never selected are left out.",
    ...(warned ? [`${warned} of the rows have warnings.`] : []),
    ...notes,
  ].join(" ");
}

function describe(rows, total) {
  const size = `${rows.length} of the rows (${percent(rows.length / total)})`;
  const [[label, count]] = tally(rows.map((e) => e.masked_prediction.label));
  return label === undefined ? size : `${size}: ${percent(count / rows.length)} predicted ${label}`;
}
