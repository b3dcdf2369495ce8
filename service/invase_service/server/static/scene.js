// From the state to all that the views are given: the model, and the requests that its view needs.

import { call, modelPath } from "./api.js";
import { count } from "./format.js";
import { MODALITIES } from "./modalities/index.js";
import { need } from "./requests.js";
import { upload } from "./uploads.js";
import { hasNoWords } from "./verdict.js";

const TYPING_PAUSE = 150;
const COUNTERFACTUALS = 3;
const SCENES = { instance: instanceScene, file: fileScene, report: reportScene };

export function sceneOf(state) {
  const scene = { state, place: state.place };
  scene.list = need("list", { subject: null }, (signal) => call("models", { signal }));
  const { models = [], default_model } = scene.list.response ?? {};
  if (models.length) {
    const name = state.place.model ?? (models.find((model) => model.name === default_model) ?? models[0]).name;
    // The name joins the place, so that any address that is made from it opens this model.
    scene.place = state.place = { ...state.place, model: name };
    const wanted = { name, version: scene.place.version };
    scene.details = need("details", { subject: wanted }, (signal) => call(modelPath(wanted), { signal }));
    scene.model = scene.details.response;
  }
  if (scene.model) {
    scene.modality = MODALITIES[scene.model.input];
    // A modality that the page cannot show still has its report.
    scene.views = [scene.modality && "instance", scene.modality?.inFiles && "file", "report"].filter(Boolean);
    scene.view = scene.views.includes(scene.place.view) ? scene.place.view : scene.views[0];
    Object.assign(scene, SCENES[scene.view](scene));
  }
  scene.isLocked = Object.values(state.requests).some(({ error }) => error?.status === 401);
  return scene;
}

const classNamed = (model, text) => model.target.classes.find((label) => String(label) === text);
const attributionAt = (model, place) => (model.shap && ["shap", "selection"].includes(place.attribution) ? place.attribution : undefined);
const featuresAmong = (model, names) => model.features.map(({ name }) => name).filter((name) => names?.includes(name));

function instanceScene({ model, modality, place }) {
  const input = modality.read(model, place);
  const { name, version } = model;
  const options = model.has_reasons ? reasonOptions(model, place) : {};
  if (!input?.instance) return { input, options };
  const post = (route, fields, { subject, question, instance } = input) =>
    need(route, { subject: [name, version, subject], question: [question, fields], pause: TYPING_PAUSE }, async (signal) => {
      const body = { model: name, version, ...fields, instances: [await instance()] };
      return call(route, { body, signal, tooLarge: modality.tooLarge });
    });
  const explaining = post("explain", options);
  // It may be of an earlier question. `isCurrent` says so, and the views then fade it.
  const explanation = (explaining.response ?? explaining.earlier)?.explanations[0];
  if (explanation && hasNoWords(explanation.warnings)) return { input, options, explaining };
  const trial = (modality.trial ?? ownSelection)(model, place, modality);
  const search = modality.withValues && model.has_reasons && searchAt(model, place);
  return {
    input,
    options,
    explaining,
    explanation,
    isCurrent: Boolean(explaining.response),
    trial,
    predicting: trial && post("predict", { keep: trial.keep }, trial.input),
    searching: search && !explaining.error && post("counterfactuals", search),
  };
}

function reasonOptions(model, place) {
  const attribution = attributionAt(model, place);
  const options = { reasons: true, toward: classNamed(model, place.toward), attribution };
  // SHAP turns this off by default, and the selection would then change with the attribution.
  return (attribution ?? model.attribution) === "shap" ? { ...options, until_agreed: true } : options;
}

function ownSelection(model, place, { noun, nouns }) {
  const keep = featuresAmong(model, place.keep);
  return place.keep && { keep, title: `From your ${count(keep.length, noun, nouns)} alone`, undo: "Back to the model's selection" };
}

// The request for counterfactuals, if there is a goal.
function searchAt(model, place) {
  const number = Number.parseFloat(place.goal);
  const bound = place.bound === "at_most" ? "at_most" : "at_least";
  const goal = model.target.classes.length ? classNamed(model, place.goal) : Number.isFinite(number) ? { [bound]: number } : undefined;
  const constraints = Object.fromEntries(featuresAmong(model, place.locked).map((name) => [name, "fixed"]));
  return goal !== undefined && { goal, constraints, count: COUNTERFACTUALS };
}

function fileScene({ model, place }) {
  const file = upload("file", place.file);
  if (!file) return {};
  const toward = model.has_reasons ? classNamed(model, place.fileToward) : undefined;
  const query = {
    // A class goes by its number, because a query may reach a proxy's log.
    toward: toward === undefined ? null : model.target.classes.indexOf(toward),
    direction: model.has_reasons && ["raises", "lowers"].includes(place.direction) ? place.direction : null,
    attribution: attributionAt(model, place) ?? null,
    workbook: /\.xls[xm]$/i.test(file.name),
  };
  const send = (route, extra, options) => call(modelPath(model, route, { ...query, ...extra }), { body: file, tooLarge, ...options });
  const about = { subject: [model.name, model.version, place.file], question: query };
  return {
    file,
    reading: need("rows", about, (signal) => send("/explorer-rows", {}, { signal })),
    fetchSheet: (format) => send("/explorer-sheet", { format }, { as: "blob" }),
  };
}

function tooLarge(limit) {
  const most = limit?.count ? `${limit.count} rows` : limit && `${limit.megabytes.toPrecision(2)} MB`;
  return `This file is too large for this page${most ? `, which takes up to ${most}` : ""}. Choose a part of it, or use the command "invase explain".`;
}

function reportScene({ model }) {
  const ask = (signal) => call(modelPath(model, "/report"), { signal, as: "blob" });
  return { report: need("report", { subject: [model.name, model.version] }, ask) };
}
