// The loop: after each change of the state, ask for what is missing and draw the whole page.

import { keepingFocus } from "./focus.js";
import { html } from "./html.js";
import { sceneOf } from "./scene.js";
import { state, watch } from "./state.js";
import { render } from "./vendor/preact.js";
import { Page } from "./views/page.js";

watch(() => {
  const scene = sceneOf(state);
  document.title = scene.model ? `${scene.model.name} · invase explorer` : "invase explorer";
  keepingFocus(() => render(html`<${Page} ...${scene} />`, document.getElementById("explorer")));
});
