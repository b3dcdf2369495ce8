// The choice of what reasons describe, and how accurate the audit found it.

import { html } from "../html.js";
import { replacePlace } from "../state.js";
import { count, share } from "../format.js";
import { Picker } from "./components.js";

const chosen = (model, place) => (["shap", "selection"].includes(place.attribution) ? place.attribution : model.attribution);

export function AttributionPicker({ model, place }) {
  const choices = [["selection", "the selection (estimated)"], ["shap", `SHAP values (${model.shap})`]];
  const pick = (attribution) => replacePlace({ attribution });
  return model.shap && html`<${Picker} label="Attribution" choices=${choices} value=${chosen(model, place)} pick=${pick} />`;
}

export function AttributionError({ model, place }) {
  if (!model.shap) return null;
  const attribution = chosen(model, place);
  if (attribution === "shap" && model.shap === "exact") return html`<p class="quiet">Exact: the model's own library computes these SHAP values.</p>`;
  const audit = model.metrics?.attributions;
  if (!audit) return html`<p class="quiet">Estimated. This model's audit did not measure the error.</p>`;
  const { relative_error, first_reason } = audit[attribution];
  const reference = { tree_shap: "the model's exact", surrogate: "a surrogate's sampled" }[audit.reference] ?? "the model's sampled";
  return html`
    <p class="quiet">
      Estimated: on ${count(audit.rows, "held-out instance")}, these effects differed from ${reference} Shapley values by ${share(relative_error)} of
      their size, and had the same first reason ${share(first_reason)} of the time.
    </p>`;
}
