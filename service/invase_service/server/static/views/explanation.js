// What is predicted, why, and whether the selection accounts for it.

import { html } from "../html.js";
import { replacePlace } from "../state.js";
import { isConcern, judge } from "../verdict.js";
import { amount, formatProbability, count, summarise, isRegression, probabilityOf, titleNamed } from "../format.js";
import { AttributionError, AttributionPicker } from "./attribution.js";
import { Meter, NoReasons, Note, Pending, TowardPicker } from "./components.js";
import { Waterfall } from "./waterfall.js";

const CLASSES_SHOWN = 4;

export function Explanation(scene) {
  const { model, modality, place, explaining, explanation, trial } = scene;
  const isEmpty = !explaining || (explaining.response && !explanation);
  return html`
    <section class="card explanation" aria-label="The explanation" aria-busy=${Boolean(explaining?.waiting)}>
      <h2 class="eyebrow">Predicted <b>${modality.predicts(model)}</b></h2>
      ${explaining?.error?.fieldErrors.size
        ? html`<${FieldErrors} model=${model} fieldErrors=${explaining.error.fieldErrors} />`
        : explaining && html`<${Pending} request=${explaining}>Explaining…<//>`}
      ${isEmpty && html`<p>${modality.emptyMessage}</p>`}
      ${explanation && html`
        <div class="fades" aria-live="polite"><${Prediction} target=${model.target} prediction=${explanation.full_prediction} /></div>
        <div class="heading why">
          <h2>${trial ? `Why, ${trial.keep ? "whatever your selection" : `with every ${modality.noun}`}` : "Why"}</h2>
          ${model.has_reasons && html`
            <div class="actions">
              <${TowardPicker} target=${model.target} value=${place.toward} pick=${(toward) => replacePlace({ toward })} />
              <${AttributionPicker} ...${scene} />
            </div>`}
        </div>
        <div class="fades">
          <${explanation.reasons ? Waterfall : Selected} ...${scene} />
          <${AttributionError} ...${scene} />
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
  const isChosen = (label) => label === prediction.label;
  // With a cutoff, the predicted class need not be the most probable one.
  const ranked = target.classes.map((label) => [label, probabilityOf(prediction, label)]).sort((a, b) => isChosen(b[0]) - isChosen(a[0]) || b[1] - a[1]);
  const others = ranked.slice(CLASSES_SHOWN);
  const cutoff = target.cutoff === 0.5 ? null : target.cutoff;
  const line = (name, probability, look, mark) =>
    html`<li class=${look}><span>${name}</span><${Meter} part=${probability} mark=${mark} /><span>${formatProbability(probability)}</span></li>`;
  const classLine = ([label, probability]) => line(String(label), probability, isChosen(label) ? "chosen" : "", label === target.positive && cutoff);
  return html`
    <div class="prediction">
      <p class="headline">${String(prediction.label)}</p>
      <ul class="classes">
        ${ranked.slice(0, CLASSES_SHOWN).map(classLine)}
        ${others.length > 0 && line(count(others.length, "other"), others.reduce((sum, [, probability]) => sum + probability, 0), "")}
      </ul>
    </div>
    ${cutoff && html`
      <p class="quiet">
        It is ${String(prediction.label)} because the probability of ${String(target.positive)} ${isChosen(target.positive) ? "reaches" : "is under"} the
        cutoff of ${formatProbability(cutoff)}, marked on its bar.
      </p>`}`;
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
  return html`<${Judgement} tone=${tone} text=${text} warnings=${warnings} />`;
}

export function Judgement({ tone, text, warnings }) {
  // A warning about a feature stands at its field, and the verdict says what some others would.
  const unsaid = warnings.filter(({ feature, code }) => !feature && !["weak_model", "label_differs"].includes(code));
  const remark = (warning) => html`<p class=${isConcern(warning) ? "" : "quiet"}>${warning.message}</p>`;
  return html`<${Note} tone=${tone}><b class="verdict">${text}</b>${unsaid.map(remark)}<//>`;
}
