// The reasons of a whole file: each feature's importance, and the segments.

import { html } from "../html.js";
import { replacePlace } from "../state.js";
import { direction, effect, isRegression, level, share } from "../format.js";
import { Meter } from "./components.js";

const FEATURES_SHOWN = 12;
const REASONS_SHOWN = 3;
const ATTRIBUTIONS = { shap: "SHAP values", selection: "the selection's effects" };

export function Importance({ target, population: { importance, attribution, toward } }) {
  const shown = importance.filter((item) => item.mean_abs_effect > 0).slice(0, FEATURES_SHOWN);
  const measure = isRegression(target) ? `the predicted ${target.name}` : `the probability of ${toward}, in points`;
  return html`
    <section class="card" aria-labelledby="importance-title">
      <h2 id="importance-title">Importance</h2>
      <p class="quiet">The mean absolute effect on ${measure}, from ${ATTRIBUTIONS[attribution]}.</p>
      <ol class="importance fades">
        ${shown.map(({ label, mean_abs_effect: size }) => html`
          <li><span>${label}</span><span>${effect(target, size).replace("+", "")}</span><${Meter} part=${size / shown[0].mean_abs_effect} /></li>`)}
      </ol>
    </section>`;
}

export function Segments({ target, population: { segments, toward }, chosen }) {
  const predicted = isRegression(target) ? "Mean prediction" : `Mean probability of ${toward}`;
  const reason = ({ label, mean_effect: mean }) => html`<p><span class=${direction(target, mean)}>${effect(target, mean)}</span> ${label}</p>`;
  const line = (segment) => html`
    <tr key=${segment.description} class=${segment === chosen ? "chosen" : ""}
      onClick=${() => replacePlace({ group: segment === chosen ? null : segment.description }, { pages: 1 })}>
      <th scope="row"><button class="link" aria-pressed=${segment === chosen}>${segment.description}</button></th>
      <td class="number" data-title="Rows">${segment.rows.toLocaleString("en")} (${share(segment.share)})</td>
      <td class="number" data-title=${predicted}>${level(target, segment.mean_prediction)}</td>
      <td class="reasons">${segment.effects.slice(0, REASONS_SHOWN).map(reason)}</td>
    </tr>`;
  return html`
    <section class="card" aria-labelledby="segments-title">
      <h2 id="segments-title">Segments</h2>
      <p class="quiet">Rows with similar effects form a segment. Press one to list only its rows.</p>
      <div class="scroll fades">
        <table class="segments">
          <thead><tr>${["Segment", "Rows", predicted, "Largest mean effects"].map((title) => html`<th scope="col">${title}</th>`)}</tr></thead>
          <tbody>${segments.map(line)}</tbody>
        </table>
      </div>
    </section>`;
}
