// One instance: its explanation, the form that gives it, the model's record, and the request as code.

import { html } from "../html.js";
import { replacePlace } from "../state.js";
import { findingsOf } from "../verdict.js";
import { count, summarise, isRegression, share } from "../format.js";
import { Explanation, userSelection } from "./explanation.js";
import { Snippets } from "./snippets.js";

export function Instance(scene) {
  const { model, modality, input, explanation, isCurrent, keep } = scene;
  const used = new Set(keep ?? explanation?.selected_features);
  const toggle = (name) => replacePlace({ keep: used.has(name) ? [...used].filter((other) => other !== name) : [...used, name] });
  const effects = new Map(explanation?.reasons?.items.map((item) => [item.feature, item.effect]));
  const warnings = isCurrent ? explanation.warnings : [];
  return html`
    <div class="instance ${isCurrent ? "" : "stale"}">
      <${Explanation} ...${scene} />
      <section class="card editor" aria-labelledby="instance-title">
        <h2 id="instance-title">The instance</h2>
        ${explanation && html`<${Reminder} ...${scene} />`}
        <${modality.Editor} ...${{ ...scene, used, toggle, effects, warnings }} />
      </section>
      <div class="further">
        ${model.metrics && html`<${Record} ...${scene} />`}
        ${input && html`<${Snippets} ...${scene} />`}
      </div>
    </div>`;
}

// On a phone the explanation scrolls out of view during editing, so a summary stays visible.
function Reminder(scene) {
  const { model, explanation } = scene;
  const own = userSelection(scene);
  return html`
    <div class="reminder" aria-hidden="true">
      ${own
        ? html`<div class=${own.verdict.tone}>From your selection: <b>${summarise(model.target, own.prediction)}</b></div>`
        : html`<div class="fades">Predicted: <b>${summarise(model.target, explanation.full_prediction)}</b></div>`}
    </div>`;
}

function Record({ model }) {
  const { target, metrics } = model;
  const verb = target.imitates_model ? "agreed with the model that it explains" : "was right";
  const score = (scores) => share(isRegression(target) ? Math.max(0, scores.r2) : scores.accuracy);
  const record = isRegression(target) ? `explained ${score(metrics.full)} of the variation` : `${verb} ${score(metrics.full)} of the time`;
  return html`
    <section class="card record" aria-labelledby="record-title">
      <h2 id="record-title">How far to trust the model</h2>
      <p>On ${count(metrics.rows, "instance")} that it had not seen, it ${record}. From its selections alone, that was ${score(metrics.masked)}.</p>
      <ul>${findingsOf(model).map(({ message, seriousness }) => html`<li class=${seriousness === "serious" ? "bad" : "doubt"}>${message}</li>`)}</ul>
      <p class="quiet">Reasons describe the prediction. They are not causes, and not advice.</p>
    </section>`;
}
