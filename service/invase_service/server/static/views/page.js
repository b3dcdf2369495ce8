// The frame: which model, which view, and the key.

import { addressOf, NO_TRIAL } from "../address.js";
import { takeFocus } from "../focus.js";
import { html } from "../html.js";
import { navigate, openModel, setKey } from "../state.js";
import { seriousWarning } from "../verdict.js";
import { Instance } from "./instance.js";
import { FileView } from "./file.js";
import { Note, Pending } from "./components.js";
import { Report } from "./report.js";

const VIEWS = { instance: ["One instance", Instance], file: ["A whole file", FileView], report: ["Model report", Report] };

export const Page = (scene) => html`
  <header>
    <h1>invase <span>explorer</span></h1>
    ${scene.details && !scene.isLocked && html`<${Pickers} ...${scene} />`}
    <a href="docs">API docs</a>
  </header>
  ${scene.model && !scene.isLocked && html`<${Tabs} ...${scene} />`}
  <main><${Content} ...${scene} /></main>`;

function Content(scene) {
  const { state, isLocked, list, details, model, place, view } = scene;
  if (isLocked) return html`<${KeyForm} wasRejected=${state.key !== null} />`;
  if (!list.response) return html`<${Pending} request=${list}>Looking for models…<//>`;
  if (!details) return html`<${Note}>No model is loaded yet. Train one into the served folder. <button onClick=${list.retry}>Look again</button><//>`;
  if (!model) return html`<${Pending} request=${details}>Opening ${place.model}…<//>`;
  return html`
    ${view === "file" && seriousWarning(model) && html`<${Note} tone="bad">${seriousWarning(model)}<//>`}
    <${VIEWS[view][1]} ...${scene} />`;
}

function Pickers({ list, model, place }) {
  const names = new Set([...list.response.models.map(({ name }) => name), place.model]);
  const usual = list.response.models.find(({ name }) => name === place.model)?.version;
  const version = model?.version ?? place.version ?? usual;
  // If the wanted version does not open, the usual one is the way back.
  const versions = new Set([...(model?.versions ?? []).map((entry) => entry.version), usual, version].filter(Boolean));
  return html`
    <div class="pickers">
      <label>
        <span>Model</span>
        <select value=${place.model} onChange=${(event) => openModel(event.target.value)}>
          ${[...names].map((name) => html`<option key=${name} value=${name}>${name}</option>`)}
        </select>
      </label>
      <label>
        <span>Version</span>
        <select value=${version} onChange=${(event) => navigate({ ...NO_TRIAL, version: event.target.value, group: null })}>
          ${[...versions].map((each) => html`<option key=${each} value=${each}>${each}</option>`)}
        </select>
      </label>
    </div>`;
}

function Tabs({ model, place, view, views }) {
  // A report's address names its version, so that it opens the same report after a retraining.
  const address = (name) => addressOf({ ...place, view: name === "instance" ? null : name, ...(name === "report" && { version: model.version }) });
  return html`
    <nav>${views.map((name) => html`<a href=${address(name)} aria-current=${name === view ? "page" : null}>${VIEWS[name][0]}</a>`)}</nav>`;
}

function KeyForm({ wasRejected }) {
  function submit(event) {
    event.preventDefault();
    setKey(event.target.querySelector("input").value.trim());
  }
  return html`
    <form class="card key" onSubmit=${submit}>
      <h2><label for="key">This service needs its key</label></h2>
      <p class="quiet">Whoever runs the service has it. It is kept until you close this tab.</p>
      <p class="actions"><input id="key" type="password" autocomplete="off" required ref=${takeFocus} /><button class="primary">Continue</button></p>
      ${wasRejected && html`<${Note} tone="bad">That key was rejected.<//>`}
    </form>`;
}
