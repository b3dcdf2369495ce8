// The current request, as curl and as Python.

import { hasKey } from "./api.js";
import { byId } from "./dom.js";

const forShell = (text) => `'${text.replaceAll("'", "'\\''")}'`;
// A JSON string or number is a Python one too.
const forPython = (value) => (value === null ? "None" : JSON.stringify(value));

export function showSnippets(model, instance, keep) {
  const root = new URL(".", location.href).href.replace(/\/$/, "");
  const route = keep ? "predict" : "explain";
  const isPicture = model.input === "image";

  const options = keep ? { keep } : { contributions: true };
  const body = { model: model.name, ...options, instances: [instance] };
  const key = hasKey() ? ` -H "Authorization: Bearer $INVASE_API_KEY"` : "";
  const curl = `curl ${forShell(`${root}/${route}`)} -H 'Content-Type: application/json'${key}`;
  // A picture is too long for an argument, so it is piped in between the two halves of the body.
  const opening = JSON.stringify({ ...body, instances: [{ image: "" }] }).slice(0, -4);
  byId("curl").textContent = isPicture
    ? `{ printf %s ${forShell(opening)}; base64 < picture.jpg | tr -d '\\n'; printf '"}]}'; } |\n  ${curl} -d @-`
    : `${curl} \\\n  -d ${forShell(JSON.stringify(body))}`;

  const fields = Object.entries(instance).map(([name, value]) => `    ${forPython(name)}: ${forPython(value)},`);
  byId("python").textContent = [
    ...(hasKey() ? ["import os"] : []),
    "from invase_service import Client",
    "",
    "instance = {",
    ...(isPicture ? ['    "image": open("picture.jpg", "rb").read(),'] : fields),
    "}",
    `with Client(${forPython(root)}, ${forPython(model.name)}${hasKey() ? ', api_key=os.environ["INVASE_API_KEY"]' : ""}) as client:`,
    `    print(client.${route}([instance], ${keep ? `keep=${JSON.stringify(keep)}` : "contributions=True"})[0])`,
  ].join("\n");
}
