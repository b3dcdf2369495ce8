// A whole file: its importance and segments, its rows, and the sheet to download.

import { html } from "../html.js";
import { replacePlace, change, navigate } from "../state.js";
import { save, takeUpload } from "../uploads.js";
import { count, isRegression } from "../format.js";
import { AttributionError, AttributionPicker } from "./attribution.js";
import { Importance, Segments } from "./population.js";
import { Chooser, NoReasons, Note, Pending, Picker, TowardPicker, Waiting } from "./components.js";
import { Rows } from "./rows.js";

export function FileView(scene) {
  const { model, place, file, reading } = scene;
  const take = (chosen) => navigate({ file: takeUpload("file", chosen), group: null, sort: null }, { findRow: "", pages: 1 });
  // While other reasons are on their way, the earlier rows stay visible, faded.
  const table = reading?.response ?? (reading?.waiting ? reading.earlier : undefined);
  return html`
    <section class="card" aria-labelledby="file-title">
      <h2 id="file-title">Your file</h2>
      <${Chooser} accept=".csv,.tsv,.txt,.gz,.zip,.xlsx,.xlsm" label="Choose a CSV or xlsx file" chosen=${file?.name} take=${take}>
        ${!file && html`<p class="quiet">It needs a column for each of the model's features. Other columns, such as an id, come along. The service keeps no copy.</p>`}
        ${!file && place.file && html`<${Note} tone="doubt">A file stays in the tab where it was chosen, and a large one only until a reload. Choose it again.<//>`}
        ${reading && !table && html`<${Pending} request=${reading}>Explaining each row…<//>`}
        ${/\s--[a-z]/.test(reading?.error?.message) && html`<p class="quiet">Such options belong to the command <code>invase explain</code>, which reads the same files.</p>`}
        ${table && html`<p class="quiet">${[`${count(table.rows.length, "row")}.`, ...table.notes].join(" ")}</p>`}
      <//>
      ${table && html`<${Downloads} ...${scene} formats=${table.formats} />`}
      ${!model.has_reasons && html`<${NoReasons} />`}
    </section>
    ${table?.rows.length > 0 && html`<${Explained} ...${scene} table=${table} />`}`;
}

function Explained(scene) {
  const { model, place, reading, table } = scene;
  const { population } = table;
  // The address names a segment by its description, since another class gives other segments.
  const segment = population?.segments.find(({ description }) => description === place.group);
  const group = segment && { rows: segment.members.map((at) => table.rows[at]) };
  return html`
    ${population?.importance[0]?.mean_abs_effect > 0 && html`
      <div class="population ${reading.waiting ? "stale" : ""}">
        <${Importance} target=${model.target} population=${population} />
        <${Segments} target=${model.target} population=${population} chosen=${segment} />
      </div>`}
    <section class="card ${reading.waiting ? "stale" : ""}" aria-labelledby="rows-title" aria-busy=${reading.waiting}>
      <h2 id="rows-title">Row by row</h2>
      ${model.has_reasons && html`<${ReasonControls} ...${scene} />`}
      <div class="fades"><${Rows} ...${scene} group=${group} /></div>
    </section>`;
}

function ReasonControls({ model, place }) {
  const { target } = model;
  const moved = isRegression(target) ? "the prediction" : "its probability";
  const directions = [["", "all reasons"], ["raises", `only those that raise ${moved}`], ["lowers", `only those that lower ${moved}`]];
  return html`
    <p class="actions">
      <${TowardPicker} target=${target} value=${place.fileToward} pick=${(fileToward) => replacePlace({ fileToward })} />
      <${Picker} label="List" choices=${directions} value=${place.direction} pick=${(direction) => replacePlace({ direction })} />
      <${AttributionPicker} model=${model} place=${place} />
    </p>
    <${AttributionError} model=${model} place=${place} />`;
}

function Downloads({ state, file, reading, fetchSheet, formats }) {
  // A download is tied to the request for its rows, so its status never shows with another file.
  const { waiting, error } = state.download?.of === reading ? state.download : {};
  async function download(format) {
    // A button that is `disabled` would lose the focus.
    if (waiting) return;
    change({ download: { of: reading, waiting: true } });
    try {
      save(await fetchSheet(format), `${file.name.replace(/\.[^.]*$/, "")}-explained.${format}`);
      change({ download: null });
    } catch (failure) {
      change({ download: { of: reading, error: failure } });
    }
  }
  return html`
    <p class="actions">
      ${formats.map((format) => html`<button aria-disabled=${waiting} onClick=${() => download(format)}>Download the sheet as ${format}</button>`)}
    </p>
    ${waiting && html`<${Waiting}>Writing the sheet…<//>`}
    ${error && html`<${Note} tone="bad">${error.message}<//>`}`;
}
