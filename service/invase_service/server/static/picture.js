// The input of an image model: a picture under a grid of switches.

import { byId, element, percent } from "./dom.js";

export function pictureInput(model, onEdit, onToggle) {
  const image = document.querySelector("#picture img");
  const switches = new Map(
    model.features.map(({ name }) => [name, element("button", { type: "button", ariaLabel: `Patch ${name}`, onclick: () => onToggle(name) })]),
  );
  const side = Math.sqrt(switches.size);
  byId("patches").style.gridTemplate = `repeat(${side}, 1fr) / repeat(${side}, 1fr)`;
  byId("patches").replaceChildren(...switches.values());
  image.src = `data:image/png;base64,${model.example.image}`;

  function take(file) {
    if (!file) return;
    const reader = new FileReader();
    reader.onload = () => {
      image.src = reader.result;
      onEdit();
    };
    reader.readAsDataURL(file);
  }
  byId("picture-file").onchange = ({ target }) => take(target.files[0]);
  byId("image-input").ondragover = (event) => event.preventDefault();
  byId("image-input").ondrop = (event) => {
    event.preventDefault();
    take(event.dataTransfer.files[0]);
  };

  return {
    instance: () => ({ image: image.src }),

    show({ selected_features, selection_probabilities, contributions }, used, describeEffect) {
      for (const [name, button] of switches) {
        button.ariaPressed = used.has(name);
        button.title = `${name}: selection probability ${percent(selection_probabilities[name])}`;
      }
      const listed = selected_features.map((name) => `${name} (${percent(selection_probabilities[name])}, ${describeEffect(contributions[name])})`);
      byId("patch-list").textContent = `Selected, with probability and contribution: ${listed.join("; ") || "none"}`;
    },

    showFaults(faults) {
      byId("picture-error").textContent = faults[0]?.detail ?? "";
    },
  };
}
