// One case: its answer, the form that gives it, the model's record, and the request as code.

import { html } from "../html.js";
import { amend } from "../state.js";
import { findingsOf } from "../verdict.js";
import { count, inBrief, isNumber, share } from "../words.js";
import { Answer, ownSelection } from "./answer.js";
import { Snippets } from "./snippets.js";

export function Case(scene) {
  const { model, kind, input, explanation, isCurrent, keep } = scene;
  const used = new Set(keep ?? explanation?.selected_features);
  const toggle = (name) => amend({ keep: used.has(name) ? [...used].filter((other) => other !== name) : [...used, name] });
  const effects = new Map(explanation?.reasons?.items.map((item) => [item.feature, item.effect]));
  const warnings = isCurrent ? explanation.warnings : [];
  return html`
    <div class="case ${isCurrent ? "" : "stale"}">
      <${Answer} ...${scene} />
      <section class="card editor" aria-labelledby="case-title">
        <h2 id="case-title">The case</h2>
        ${explanation && html`<${Reminder} ...${scene} />`}
        <${kind.Editor} ...${{ ...scene, used, toggle, effects, warnings }} />
      </section>
      <div class="further">
        ${model.metrics && html`<${Record} ...${scene} />`}
        ${input && html`<${Snippets} ...${scene} />`}
      </div>
    </div>`;
}

// On a phone the answer has scrolled away by the time that one edits, so its gist follows along.
function Reminder(scene) {
  const { model, explanation } = scene;
  const own = ownSelection(scene);
  return html`
    <div class="reminder" aria-hidden="true">
      ${own
        ? html`<div class=${own.verdict.tone}>From your selection: <b>${inBrief(model.target, own.prediction)}</b></div>`
        : html`<div class="fades">Predicted: <b>${inBrief(model.target, explanation.full_prediction)}</b></div>`}
    </div>`;
}

function Record({ model }) {
  const { target, metrics } = model;
  const verb = target.imitates_model ? "agreed with the model that it explains" : "was right";
  const score = (scores) => share(isNumber(target) ? Math.max(0, scores.r2) : scores.accuracy);
  const record = isNumber(target) ? `explained ${score(metrics.full)} of the variation` : `${verb} ${score(metrics.full)} of the time`;
  return html`
    <section class="card record" aria-labelledby="record-title">
      <h2 id="record-title">How far to trust the model</h2>
      <p>On ${count(metrics.rows, "case")} that it had not seen, it ${record}. From its selections alone, that was ${score(metrics.masked)}.</p>
      <ul>${findingsOf(model).map(({ message, seriousness }) => html`<li class=${seriousness === "serious" ? "bad" : "doubt"}>${message}</li>`)}</ul>
      <p class="quiet">Reasons describe the prediction. They are not causes, and not advice.</p>
    </section>`;
}
