// One instance: its explanation, the form that gives it, its counterfactuals, the model's record, and the request as code.

import { html } from "../html.js";
import { replacePlace } from "../state.js";
import { findingsOf } from "../verdict.js";
import { count, isRegression, share } from "../format.js";
import { Counterfactuals } from "./counterfactuals.js";
import { Explanation } from "./explanation.js";
import { endTrialOnEscape, Outcome } from "./outcome.js";
import { Snippets } from "./snippets.js";

export function Instance(scene) {
  const { model, modality, place, input, explanation, isCurrent, trial } = scene;
  const used = new Set(trial?.keep ?? explanation?.selected_features);
  const toggle = (name) => replacePlace({ keep: used.has(name) ? [...used].filter((other) => other !== name) : [...used, name] });
  const effects = new Map(explanation?.reasons?.items.map((item) => [item.feature, item.effect]));
  const warnings = isCurrent ? explanation.warnings : [];
  return html`
    <div class="instance ${isCurrent ? "" : "stale"}">
      <${Explanation} ...${scene} />
      <section class="card editor" aria-labelledby="instance-title" onKeyDown=${endTrialOnEscape}>
        <h2 id="instance-title">The instance</h2>
        <${modality.Editor} ...${{ ...scene, used, toggle, effects, warnings }} />
        ${explanation && (trial || place.values) && html`<${Outcome} ...${scene} />`}
      </section>
      <div class="further">
        ${modality.withValues && model.has_reasons && html`<${Counterfactuals} ...${scene} />`}
        ${model.metrics && html`<${Record} ...${scene} />`}
        ${input && html`<${Snippets} ...${scene} />`}
      </div>
    </div>`;
}

function Record({ model }) {
  const { target, metrics } = model;
  const verb = target.imitates_model ? "agreed with the model that it explains" : "was right";
  const score = (scores) => share(isRegression(target) ? Math.max(0, scores.r2) : scores.accuracy);
  const record = isRegression(target) ? `explained ${score(metrics.full)} of the variation` : `${verb} ${score(metrics.full)} of the time`;
  const { guess_accuracy } = metrics.full;
  const baseline = guess_accuracy && `, against ${share(guess_accuracy)} for always giving the commonest label`;
  const finding = ({ message, seriousness }) => html`<li>${seriousness === "serious" && html`<b class="bad">Serious: </b>`}${message}</li>`;
  return html`
    <section class="card record" aria-labelledby="record-title">
      <h2 id="record-title">How far to trust the model</h2>
      <p>On ${count(metrics.rows, "instance")} that it had not seen, it ${record}${baseline}. From its selections alone, that was ${score(metrics.masked)}.</p>
      <ul>${findingsOf(model).map(finding)}</ul>
      <p class="quiet">Reasons describe the prediction. They are not causes, and not advice.</p>
    </section>`;
}
