// What is predicted, why, and whether the selection accounts for it.

import { html } from "../html.js";
import { replacePlace } from "../state.js";
import { isConcern, judge } from "../verdict.js";
import { amount, formatProbability, count, summarise, isRegression, probabilityOf, share, titleNamed } from "../format.js";
import { Meter, NoReasons, Note, Pending, TowardPicker } from "./components.js";
import { Waterfall } from "./waterfall.js";

const CLASSES_SHOWN = 4;

export function Explanation(scene) {
  const { model, modality, place, explaining, explanation, keep } = scene;
  return html`
    <section class="card explanation" aria-label="The explanation" aria-busy=${Boolean(explaining?.waiting)}>
      <h2 class="eyebrow">Predicted <b>${modality.predicts(model)}</b></h2>
      ${explaining?.error?.fieldErrors.size
        ? html`<${FieldErrors} model=${model} fieldErrors=${explaining.error.fieldErrors} />`
        : explaining && html`<${Pending} request=${explaining}>Explaining…<//>`}
      ${!explaining && html`<p>${modality.emptyMessage}</p>`}
      ${explanation && html`
        <div class="fades" aria-live="polite"><${Prediction} target=${model.target} prediction=${explanation.full_prediction} /></div>
        ${keep && html`<${UserSelection} ...${scene} />`}
        <div class="heading why">
          <h2>${keep ? "Why, by the model's selection" : "Why"}</h2>
          ${model.has_reasons && html`<${TowardPicker} target=${model.target} value=${place.toward} pick=${(toward) => replacePlace({ toward })} />`}
        </div>
        <div class="fades">
          <${explanation.reasons ? Waterfall : Selected} ...${scene} />
          <${Verdict} ...${scene} />
        </div>`}
    </section>`;
}

function FieldErrors({ model, fieldErrors }) {
  const names = [...fieldErrors.keys()].map((name) => titleNamed(model, name));
  return html`<${Note} tone="bad">There is no explanation, because the service cannot read <b>${names.join(", ")}</b>. See “The instance”.<//>`;
}

function Prediction({ target, prediction }) {
  if (isRegression(target)) {
    const [low, high] = prediction.interval?.map((bound) => amount(target, bound)) ?? [];
    return html`
      <p class="headline">${amount(target, prediction.value)}</p>
      <p class="quiet">${low ? `90% likely to be from ${low} to ${high}` : `Give or take ${amount(target, prediction.std)}`}</p>`;
  }
  const ranked = target.classes.map((label) => [label, probabilityOf(prediction, label)]).sort((a, b) => b[1] - a[1]);
  const others = ranked.slice(CLASSES_SHOWN);
  const line = (name, probability, look) =>
    html`<li class=${look}><span>${name}</span><${Meter} part=${probability} /><span>${formatProbability(probability)}</span></li>`;
  return html`
    <div class="prediction">
      <p class="headline">${String(prediction.label)}</p>
      <ul class="classes">
        ${ranked.slice(0, CLASSES_SHOWN).map(([label, probability]) => line(String(label), probability, label === prediction.label ? "chosen" : ""))}
        ${others.length > 0 && line(count(others.length, "other"), others.reduce((sum, [, probability]) => sum + probability, 0), "")}
      </ul>
    </div>
    ${target.cutoff !== 0.5 && html`<p class="quiet">The prediction is ${String(target.positive)} from a probability of ${share(target.cutoff)} on.</p>`}`;
}

function Selected({ model, explanation: { selected_features, masked_prediction } }) {
  const titles = selected_features.map((name) => titleNamed(model, name));
  return html`
    <ul class="chips">${titles.map((title) => html`<li>${title}</li>`)}</ul>
    <p>From this selection alone, the prediction is <b>${summarise(model.target, masked_prediction)}</b>.</p>
    <${NoReasons} />`;
}

function Verdict({ model, explanation: { masked_prediction, full_prediction, warnings } }) {
  const { tone, text } = judge(model, "The model's selection", masked_prediction, full_prediction, warnings);
  return html`<${Note} tone=${tone}><b class="verdict">${text}</b><${Remarks} warnings=${warnings} /><//>`;
}

// A warning about a feature stands at its field, and the verdict says what some others would.
function Remarks({ warnings }) {
  const unsaid = warnings.filter(({ feature, code }) => !feature && !["weak_model", "label_differs"].includes(code));
  return unsaid.map((warning) => html`<p class=${isConcern(warning) ? "" : "quiet"}>${warning.message}</p>`);
}

// The user's own selection is judged only once both predictions are of the instance as it stands.
export function userSelection({ model, explanation, isCurrent, predicting }) {
  if (!isCurrent || !predicting?.response) return null;
  const [[prediction], [warnings]] = [predicting.response.predictions, predicting.response.warnings];
  return { prediction, warnings, verdict: judge(model, "Your selection", prediction, explanation.full_prediction, warnings) };
}

function UserSelection(scene) {
  const { model, modality, keep, predicting, explaining } = scene;
  const own = userSelection(scene);
  return html`
    <div class="own">
      <div class="heading">
        <p>From your ${count(keep.length, modality.noun, modality.nouns)} alone: <b>${own ? summarise(model.target, own.prediction) : "…"}</b></p>
        <button onClick=${() => replacePlace({ keep: null })}>Back to the model's selection</button>
      </div>
      ${own && html`<${Note} tone=${own.verdict.tone}><b>${own.verdict.text}</b><${Remarks} warnings=${own.warnings} /><//>`}
      ${explaining.response && predicting.error && html`<${Pending} request=${predicting} />`}
    </div>`;
}
