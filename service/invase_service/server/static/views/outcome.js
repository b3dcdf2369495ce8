// The prediction, and that of the user's trial. It stays in view while the form is scrolled.

import { NO_TRIAL } from "../address.js";
import { html } from "../html.js";
import { replacePlace } from "../state.js";
import { hasNoWords, judge } from "../verdict.js";
import { summarise } from "../format.js";
import { Pending } from "./components.js";
import { Judgement } from "./explanation.js";

const endTrial = () => replacePlace(NO_TRIAL);

// In a list or a text field, Escape has a job already.
export const endTrialOnEscape = ({ key, target }) => key === "Escape" && target.matches("button, [type=checkbox]") && endTrial();

export const Outcome = (scene) => html`
  <div class="outcome">
    <p class="fades" aria-hidden="true">Predicted: <b>${summarise(scene.model.target, scene.explanation.full_prediction)}</b></p>
    <div aria-live="polite">${scene.trial && html`<${Trial} ...${scene} />`}</div>
  </div>`;

function Trial({ model, explanation, isCurrent, trial, predicting }) {
  // The two predictions are compared only once both are of the instance as it stands.
  const response = isCurrent && predicting.response;
  const [[prediction], [warnings]] = response ? [response.predictions, response.warnings] : [[], []];
  const result = !response ? "…" : hasNoWords(warnings) ? "no words are left" : summarise(model.target, prediction);
  const verdict = response && trial.keep && judge(model, "Your selection", prediction, explanation.full_prediction, warnings);
  return html`
    <div class="heading">
      <p class="trial">${trial.title}: <b>${result}</b></p>
      <button aria-keyshortcuts="Escape" onClick=${endTrial}>${trial.undo} <kbd aria-hidden="true">Esc</kbd></button>
    </div>
    ${verdict && html`<${Judgement} ...${verdict} warnings=${warnings} />`}
    ${isCurrent && predicting.error && html`<${Pending} request=${predicting} />`}`;
}
