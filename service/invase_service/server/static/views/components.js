// Small components that several views use.

import { html } from "../html.js";

export const Note = ({ tone = "plain", children }) =>
  html`<div class="note ${tone}" role=${tone === "bad" ? "alert" : "status"}><div>${children}</div></div>`;

export const Waiting = ({ children }) => html`<p class="waiting" role="status">${children}</p>`;

// What to show of a request that has no response.
export function Pending({ request: { waiting, error, retry }, children }) {
  if (waiting) return html`<${Waiting}>${children}<//>`;
  return error && html`<${Note} tone="bad">${error.message} ${error.isRetryable && html`<button onClick=${retry}>Try again</button>`}<//>`;
}

// A file comes from the button, or is dropped anywhere on this and its children.
export function Chooser({ accept, label, chosen, take, children }) {
  function picked({ target }) {
    if (target.files[0]) take(target.files[0]);
    // Otherwise the same file could not be chosen again once it is corrected.
    target.value = "";
  }
  function dropped(event) {
    event.preventDefault();
    if (event.dataTransfer.files[0]) take(event.dataTransfer.files[0]);
  }
  return html`
    <div onDragOver=${(event) => event.preventDefault()} onDrop=${dropped}>
      <p class="chooser">
        <label class="button primary">${label}<input type="file" class="unseen" accept=${accept} onChange=${picked} /></label>
        <span class=${chosen ? "" : "quiet"}>${chosen ?? "or drop one here"}</span>
      </p>
      ${children}
    </div>`;
}

// `choices` are pairs of a value and its words. The first stands for null, and for any unknown `value`.
export const Picker = ({ label, choices, value, pick }) => html`
  <label class="picker">
    <span>${label}</span>
    <select value=${(choices.find(([each]) => each === value) ?? choices[0])[0]} onChange=${(event) => pick(event.target.value || null)}>
      ${choices.map(([each, words]) => html`<option value=${each}>${words}</option>`)}
    </select>
  </label>`;

export const classChoices = (labels) => labels.map((label) => [String(label), String(label)]);

// `value` and what `pick` is given are a class as text, or null for the model's default.
export function TowardPicker({ target: { classes, positive }, ...control }) {
  const first = positive === null ? [["", "the predicted class"]] : classChoices([positive]);
  const choices = [...first, ...classChoices(classes.filter((label) => label !== positive))];
  return classes.length > 0 && html`<${Picker} label="Reasons toward" choices=${choices} ...${control} />`;
}

// `mark` is a share too, at which a line crosses the bar.
export const Meter = ({ part, mark }) => html`
  <span class="meter"><span style=${{ width: `${100 * part}%` }} />${mark && html`<i style=${{ left: `${100 * mark}%` }} />`}</span>`;

export const NoReasons = () => html`
  <${Note}>This model was trained before there were reasons, so it names what it selected, but not which way each pushes. Train it again to get them.<//>`;
