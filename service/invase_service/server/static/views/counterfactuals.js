// What would change the prediction: a goal, the features to leave alone, and the options found.

import { NO_TRIAL } from "../address.js";
import { html } from "../html.js";
import { navigate, replacePlace } from "../state.js";
import { isRegression, summarise, titleOf } from "../format.js";
import { classChoices, Note, Pending, Picker } from "./components.js";

// The service's own message for this code is addressed to a programmer.
const UNCONSTRAINED = "Nothing is locked, so an option may be impossible, such as a lower age.";

export const Counterfactuals = (scene) => html`
  <section class="card counterfactuals" aria-labelledby="change-title" aria-busy=${Boolean(scene.searching?.waiting)}>
    <h2 id="change-title">What would change this?</h2>
    <p class="actions"><${Goal} ...${scene} /></p>
    <${Locks} ...${scene} />
    ${scene.searching && (scene.searching.response ? html`<${Options} ...${scene} />` : html`<${Pending} request=${scene.searching}>Searching…<//>`)}
  </section>`;

function Goal({ model: { target }, place }) {
  if (!isRegression(target)) {
    const choices = [["", "choose a class"], ...classChoices(target.classes)];
    return html`<${Picker} label="Goal" choices=${choices} value=${place.goal} pick=${(goal) => replacePlace({ goal })} />`;
  }
  const choices = [["at_least", "at least"], ["at_most", "at most"]];
  return html`
    <${Picker} label="Goal" choices=${choices} value=${place.bound} pick=${(bound) => replacePlace({ bound })} />
    <input type="number" step="any" aria-label="The goal for ${target.name}" placeholder="a value" value=${place.goal ?? ""}
      onInput=${(event) => replacePlace({ goal: event.target.value || null })} />`;
}

// As the service decides it, for a request that says nothing about the feature.
const isAlwaysFixed = ({ change, shown, kind }) => (change ? change === "fixed" : !shown || ["date", "text"].includes(kind));

function Locks({ model, place }) {
  const locked = place.locked ?? [];
  const isLocked = (feature) => isAlwaysFixed(feature) || locked.includes(feature.name);
  const toggle = (name) => replacePlace({ locked: locked.includes(name) ? locked.filter((other) => other !== name) : [...locked, name] });
  const lock = (feature) => html`
    <label key=${feature.name}>
      <input type="checkbox" aria-label="Lock ${titleOf(feature)}" checked=${isLocked(feature)} disabled=${isAlwaysFixed(feature)}
        onChange=${() => toggle(feature.name)} />
      <span>${titleOf(feature)}${["up", "down"].includes(feature.change) && html` <small>only ${feature.change}</small>`}</span>
    </label>`;
  return html`
    <details>
      <summary>Lock features (${model.features.filter(isLocked).length} locked)</summary>
      <div class="locks">${model.features.map(lock)}</div>
    </details>`;
}

function Options({ model, modality, place, searching }) {
  const [{ options, warnings }] = searching.response.counterfactuals;
  function apply(changes) {
    const pairs = changes.map(({ feature, to }) => [feature, String(to)]);
    navigate({ ...modality.withValues(place, pairs), ...NO_TRIAL }, { touched: changes.map(({ feature }) => feature) });
  }
  const option = ({ changes, prediction }, at) => html`
    <li>
      <ul>${changes.map(({ text }) => html`<li>${text}</li>`)}</ul>
      <span>gives <b>${summarise(model.target, prediction)}</b></span>
      <button aria-label="Apply option ${at + 1}" onClick=${() => apply(changes)}>Apply</button>
    </li>`;
  // A warning about a feature stands at its field, and the explanation says if the model is weak.
  const remarks = warnings.filter(({ feature, code }) => !feature && code !== "weak_model");
  const remark = ({ code, message }) => html`<${Note} tone=${code === "goal_met" ? "good" : "doubt"}>${code === "unconstrained" ? UNCONSTRAINED : message}<//>`;
  return html`
    ${options.length > 0 && html`
      <ol class="options">${options.map(option)}</ol>
      <p class="quiet" role="status">Each option was checked on the model. It describes the model, and is not advice.</p>`}
    ${remarks.map(remark)}`;
}
