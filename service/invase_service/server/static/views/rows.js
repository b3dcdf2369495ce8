// A file's rows as a table. Any of them opens as the instance.

import { NO_TRIAL } from "../address.js";
import { html } from "../html.js";
import { replacePlace, change, navigate } from "../state.js";
import { hasNoWords, isConcern } from "../verdict.js";
import { amount, formatProbability, count, direction, effect, isRegression, sentence, titleNamed, titleOf } from "../format.js";

const PAGE = 50;
// How many characters of a text are shown, and how many of them come before what was searched for.
const [EXCERPT, EXCERPT_LEAD] = [160, 40];

const collator = new Intl.Collator("en", { numeric: true });
const compare = (a, b) => (typeof a === "number" ? a - b : collator.compare(a, b));

export function Rows(scene) {
  const { model, modality, place, state, file, table, group } = scene;
  function open(row) {
    const from = `${table.place} ${row.place} of ${file.name}${row.ids[0] ? ` (${table.ids[0]}: ${row.ids[0]})` : ""}`;
    navigate({ ...modality.placeOf(model, row.values), ...NO_TRIAL, view: null, toward: place.fileToward, from });
    scrollTo(0, 0);
  }
  const wanted = state.findRow.trim().toLowerCase();
  const columns = columnsOf(scene, wanted);
  const searched = columns.filter(({ isSearched }) => isSearched);
  const isDown = place.sort?.startsWith("-");
  const sorted = columns.find(({ id }) => id === place.sort?.replace("-", "")) ?? columns[0];
  const rows = (group?.rows ?? table.rows)
    .filter((row) => searched.some(({ value }) => String(value(row)).toLowerCase().includes(wanted)))
    .sort((a, b) => (isDown ? -1 : 1) * compare(sorted.value(a), sorted.value(b)) || a.place - b.place);
  const shown = rows.slice(0, PAGE * state.pages);

  function head(column) {
    const goesDown = column === sorted ? !isDown : column.highestFirst;
    return html`
      <th scope="col" class=${column.id} aria-sort=${column === sorted ? (isDown ? "descending" : "ascending") : null}>
        <button class="link" onClick=${() => replacePlace({ sort: (goesDown ? "-" : "") + column.id })}>${column.title}</button>
      </th>`;
  }
  const line = (row) => html`
    <tr key=${row.place} onClick=${() => getSelection().isCollapsed && open(row)}>
      ${columns.map(({ id, title, value, draw = value }) => html`<td class=${id} data-title=${title}>${draw(row)}</td>`)}
    </tr>`;
  return html`
    <p class="actions">
      <input type="search" aria-label="Find a row" placeholder="Find by ${searched.map(({ title }) => title).join(", ")}" value=${state.findRow}
        onInput=${(event) => change({ findRow: event.target.value, pages: 1 })} />
      <span class="quiet" role="status">Showing ${shown.length.toLocaleString("en")} of ${count(rows.length, "row")}${group && " in this segment"}. Press one to open it.</span>
      ${group && html`<button onClick=${() => replacePlace({ group: null })}>List all rows</button>`}
    </p>
    <div class="scroll">
      <table class="rows"><thead><tr>${columns.map(head)}</tr></thead><tbody>${shown.map(line)}</tbody></table>
    </div>
    ${shown.length < rows.length && html`<p class="actions"><button onClick=${() => change({ pages: state.pages + 1 })}>Show more rows</button></p>`}`;
}

function excerpt(text, wanted) {
  const found = text.toLowerCase().indexOf(wanted);
  const start = found + wanted.length > EXCERPT ? Math.max(0, found - EXCERPT_LEAD) : 0;
  return (start ? "…" : "") + text.slice(start, start + EXCERPT).toWellFormed() + (start + EXCERPT < text.length ? "…" : "");
}

// A column is sorted by its `value`, which is also what it shows unless it has a `draw`.
function columnsOf({ model, table }, wanted) {
  const { target, features } = model;
  const about = table.toward ?? target.positive;
  const concerns = (row) => (hasNoWords(row.warnings) ? [{ message: "The text has no words." }] : row.warnings.filter(isConcern));
  const selection = (row) => row.selected.map((at) => titleOf(features[at])).join(", ");
  const ifPredicted = (of, otherwise = "") => (row) => (hasNoWords(row.warnings) ? otherwise : of(row));
  const score = { id: "score", value: ifPredicted((row) => row.score, -Infinity), highestFirst: true };
  return [
    {
      id: "place",
      title: sentence(table.place).slice(0, -1),
      isSearched: true,
      value: (row) => row.place,
      draw: (row) => html`<button class="link" aria-label="Open ${table.place} ${row.place}">${row.place}</button>`,
    },
    ...table.ids.map((title, at) => ({ id: `id${at}`, title, isSearched: true, value: (row) => row.ids[at] })),
    features[0].kind === "words" && {
      id: "text",
      title: titleOf(features[0]),
      isSearched: true,
      value: (row) => row.values[0],
      draw: (row) => html`<p dir="auto">${excerpt(row.values[0], wanted)}</p>`,
    },
    ...(isRegression(target)
      ? [{ ...score, title: `Predicted ${target.name}`, draw: ifPredicted((row) => amount(target, row.score)) }]
      : [
          { id: "label", title: `Predicted ${target.name}`, value: ifPredicted((row) => String(row.label)) },
          { ...score, title: about === null ? "Probability" : `Probability of ${about}`, draw: ifPredicted((row) => formatProbability(row.score)) },
        ]),
    model.has_reasons
      ? {
          id: "reasons",
          title: "First reasons",
          value: (row) => row.reasons[0]?.text ?? "",
          draw: (row) => row.reasons.map((item) => html`<p><span class=${direction(target, item.effect)}>${effect(target, item.effect)}</span> ${item.text}</p>`),
        }
      : { id: "selection", title: "Selected", value: selection },
    table.rows.some((row) => concerns(row).length) && {
      id: "warnings",
      title: "Warnings",
      highestFirst: true,
      value: (row) => concerns(row).length,
      draw: (row) => concerns(row).map(({ feature, message }) => html`<p>${feature && `${titleNamed(model, feature)}: `}${message}</p>`),
    },
  ].filter(Boolean);
}
