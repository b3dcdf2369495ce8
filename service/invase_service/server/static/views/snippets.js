// The current request, as curl and as Python.

import { html } from "../html.js";
import { forPython, forShell } from "../quoting.js";
import { change } from "../state.js";

export function Snippets({ model, place, state, input: own, options, trial }) {
  const input = trial?.input ?? own;
  const root = new URL(".", location.href).href.replace(/\/$/, "");
  const route = trial ? "predict" : "explain";
  const given = { version: place.version ?? undefined, ...(trial ? { keep: trial.keep } : options) };
  const fields = Object.entries(given).filter(([, value]) => value !== undefined);

  const header = state.key ? ` -H "Authorization: Bearer $INVASE_API_KEY"` : "";
  const command = `curl ${forShell(`${root}/${route}`)} -H 'Content-Type: application/json'${header}`;
  const python = [
    ...(state.key ? ["import os"] : []),
    "from invase_service import Client",
    "",
    "instance = {",
    ...input.python.map((entry) => `    ${entry},`),
    "}",
    `with Client(${forPython(root)}, ${forPython(model.name)}${state.key ? ', api_key=os.environ["INVASE_API_KEY"]' : ""}) as client:`,
    `    print(client.${route}(${["[instance]", ...fields.map(([name, value]) => `${name}=${forPython(value)}`)].join(", ")})[0])`,
  ];
  return html`
    <section class="card" aria-labelledby="code-title">
      <h2 id="code-title">The same request from code</h2>
      <${Snippet} title="curl" code=${input.curl({ model: model.name, ...Object.fromEntries(fields) }, command)} copied=${state.copied} />
      <${Snippet} title="Python" code=${python.join("\n")} copied=${state.copied} />
    </section>`;
}

function Snippet({ title, code, copied }) {
  function copy({ target }) {
    // `navigator.clipboard` is absent on plain HTTP, where a service inside a company often is.
    getSelection().selectAllChildren(target.nextElementSibling);
    if (document.execCommand("copy")) change({ copied: code });
  }
  return html`
    <details class="snippet">
      <summary>${title}</summary>
      <button onClick=${copy}>${copied === code ? "Copied" : "Copy"}</button>
      <pre tabindex="0">${code}</pre>
    </details>`;
}
