// The service's public routes. Every address is relative, so the page works behind a path prefix.

let key = null;

export const setKey = (value) => (key = value);
export const hasKey = () => key !== null;

export class Refusal extends Error {
  constructor(status, { detail, errors = [] }) {
    super(detail ?? `The service answered ${status}.`);
    this.status = status;
    this.faults = errors.map(({ pointer, detail }) => {
      const [, , row, feature] = pointer.split("/");
      return { row: Number(row), feature: feature?.replaceAll("~1", "/").replaceAll("~0", "~"), detail };
    });
  }
}

export async function call(path, body) {
  const headers = hasKey() ? { Authorization: `Bearer ${key}` } : {};
  const [content, type] = body instanceof Blob ? [body, "text/csv"] : [JSON.stringify(body), "application/json"];
  const post = { method: "POST", body: content, headers: { ...headers, "Content-Type": type } };
  const reply = await fetch(path, body ? post : { headers });
  if (!reply.ok) throw new Refusal(reply.status, await reply.json().catch(() => ({})));
  return reply;
}

export const json = async (path, body) => (await call(path, body)).json();
