// The model's report. It is fetched, and not linked to, since a link could not carry the key.

import { html } from "../html.js";
import { urlOf } from "../uploads.js";
import { createRef } from "../vendor/preact.js";
import { Pending } from "./components.js";

const frame = createRef();

export function Report({ model, report }) {
  if (!report.response) return html`<${Pending} request=${report}>Fetching the report…<//>`;
  const url = urlOf(report.response);
  // No script may run in the frame. The two allowances let this page measure it and print it.
  return html`
    <p class="actions">
      <button onClick=${() => frame.current.contentWindow.print()}>Print</button>
      <a class="button" href=${url} download="${model.name}-${model.version}-report.html">Download</a>
    </p>
    <iframe key=${url} ref=${frame} class="report" title="Model report" sandbox="allow-same-origin allow-modals" src=${url} onLoad=${fit} />`;
}

// The frame is as tall as the report, so that there is only the page to scroll.
function fit({ target }) {
  const root = target.contentDocument?.documentElement;
  if (root) new ResizeObserver(() => (target.style.height = `${root.offsetHeight + 1}px`)).observe(root);
}
