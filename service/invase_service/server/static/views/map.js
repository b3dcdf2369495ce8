// The map of a file: a line for each common selection, and a column for each feature in one.

import { html } from "../html.js";
import { replacePlace } from "../state.js";
import { amount, count, isRegression, share, titleOf } from "../format.js";
import { Meter } from "./components.js";

const GROUPS_SHOWN = 8;
// With more columns, their names stand upright.
const FEW_COLUMNS = 7;

const largestFirst = (items, by) => [...Map.groupBy(items, by)].sort((a, b) => b[1].length - a[1].length);

export function groupsOf(rows) {
  const all = largestFirst(rows, (row) => `[${row.selected}]`).map(([id, rows]) => ({ id, rows, selected: rows[0].selected }));
  if (all.length <= GROUPS_SHOWN + 1) return all;
  const rare = all.slice(GROUPS_SHOWN);
  return [...all.slice(0, GROUPS_SHOWN), { id: "others", rows: rare.flatMap(({ rows }) => rows), selections: rare.length }];
}

export function SelectionMap({ model, groups, chosen, total }) {
  const features = largestFirst(groups.flatMap(({ selected }) => selected ?? []), (at) => at).map(([at]) => at);
  const title = (at) => titleOf(model.features[at]);
  const line = (group) => html`
    <tr key=${group.id} class=${group === chosen ? "chosen" : ""} onClick=${() => replacePlace({ group: group === chosen ? null : group.id }, { pages: 1 })}>
      <th scope="row">
        <button class="link" aria-pressed=${group === chosen}>${count(group.rows.length, "row")}</button>
        <${Meter} part=${group.rows.length / total} />
        <span class="quiet">${outcome(model.target, group.rows)}</span>
      </th>
      ${group.selected
        ? features.map((at) => html`<td>${group.selected.includes(at) && html`<i role="img" aria-label="selected" title=${title(at)} />`}</td>`)
        : html`<td class="quiet" colspan=${features.length}>${count(group.selections, "rarer selection")}</td>`}
    </tr>`;
  return html`
    <div class="scroll">
      <table class="map ${features.length > FEW_COLUMNS ? "crowded" : ""}">
        <thead><tr><td />${features.map((at) => html`<th scope="col" title=${title(at)}><span>${title(at)}</span></th>`)}</tr></thead>
        <tbody>${groups.map(line)}</tbody>
      </table>
    </div>`;
}

function outcome(target, rows) {
  if (isRegression(target)) return `${amount(target, rows.reduce((sum, row) => sum + row.score, 0) / rows.length)} on average`;
  const [[label, alike]] = largestFirst(rows, (row) => row.label);
  return `${share(alike.length / rows.length)} ${label}`;
}
