// Which model is open, and the loop from an edit to an answer.

import { describeEffect, showAnswer } from "./answer.js";
import { call, hasKey, json, setKey } from "./api.js";
import { byId } from "./dom.js";
import { offerMap } from "./map.js";
import { pictureInput } from "./picture.js";
import { showSnippets } from "./snippets.js";
import { tableInput } from "./table.js";

const TYPING_PAUSE = 120;

let model, input, explanation, timer;
// The features that the reader has switched on, or null while the selection is the model's.
let ownChoice = null;
// Replies can overtake each other, so each is dropped unless it answers the latest request.
let latest = 0;

async function start() {
  const { models } = await json("models");
  byId("key-form").hidden = true;
  if (!models.length) throw new Error("No model is loaded yet. Train one into the served folder, and reload this page.");
  byId("model").replaceChildren(...models.map(({ name }) => new Option(name, name)));
  byId("picker").hidden = byId("report").hidden = false;
  await open(models[0].name);
}

async function open(name) {
  const details = await json(`models/${encodeURIComponent(name)}`);
  if (name !== byId("model").value) return;
  model = details;
  explanation = ownChoice = null;
  const isPicture = model.input === "image";
  byId("table-input").hidden = byId("many").hidden = isPicture;
  byId("image-input").hidden = !isPicture;
  input = (isPicture ? pictureInput : tableInput)(model, edited, toggle);
  offerMap(model);
  byId("explorer").hidden = false;
  await update();
}

function edited() {
  explanation = null;
  latest += 1;
  clearTimeout(timer);
  timer = setTimeout(() => update().catch(report), TYPING_PAUSE);
}

function toggle(name) {
  ownChoice ??= new Set(explanation?.selected_features);
  if (!ownChoice.delete(name)) ownChoice.add(name);
  update().catch(report);
}

async function update() {
  const request = ++latest;
  const body = { model: model.name, version: model.version, instances: [input.instance()] };
  const keep = ownChoice && [...ownChoice];
  showSnippets(model, body.instances[0], keep);
  try {
    const answer = explanation ?? (await json("explain", { ...body, contributions: true })).explanations[0];
    const reply = keep && (await json("predict", { ...body, keep }));
    if (request !== latest) return;
    explanation = answer;
    const used = new Set(keep ?? answer.selected_features);
    input.showFaults([]);
    input.show(answer, used, (fall) => describeEffect(model, fall));
    showAnswer(model, answer, reply && { used, prediction: reply.predictions[0], warnings: reply.warnings[0] });
    byId("answer").classList.remove("stale");
    byId("problem").textContent = "";
  } catch (error) {
    if (request !== latest) return;
    byId("answer").classList.add("stale");
    if (!error.faults?.[0]?.feature) throw error;
    input.showFaults(error.faults);
  }
}

// Fetched rather than linked to, since a link could not carry the key.
async function showReport() {
  const reply = await call(`models/${encodeURIComponent(model.name)}/report?version=${model.version}`);
  document.querySelector("#report-view iframe").srcdoc = await reply.text();
  byId("report-view").showModal();
}

function report(error) {
  if (error.status !== 401) {
    byId("problem").textContent = error.message;
    return;
  }
  byId("key-error").textContent = hasKey() ? "That key was refused." : "";
  byId("key-form").hidden = false;
  byId("key").focus();
}

byId("model").onchange = ({ target }) => open(target.value).catch(report);
byId("report").onclick = () => showReport().catch(report);
byId("reset").onclick = () => {
  ownChoice = null;
  update().catch(report);
};
byId("key-form").onsubmit = (event) => {
  event.preventDefault();
  setKey(byId("key").value.trim());
  start().catch(report);
};
start().catch(report);
