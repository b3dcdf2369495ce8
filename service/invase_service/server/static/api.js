// Calls to the service. Every address is relative, so the page works behind a path prefix.

import { state } from "./state.js";

const UNREACHABLE = "The service did not respond. Check that it is running and that you are connected.";
const BUSY = "The service is busy or starting. Try again in a moment.";
// A proxy may close the connection on a body that is too large, and never say so.
const LARGE_BYTES = 2 ** 20;
const MAYBE_LARGE = " If this happens again, the file may be too large for the service.";
const STATUS_MESSAGES = {
  408: "Sending took too long. Try again, or on a quicker connection.",
  500: "The service failed on this request. Whoever runs it can find the cause in its log.",
  503: BUSY,
};

export class RequestError extends Error {
  constructor(message, status = null, errors = []) {
    super(message);
    this.status = status;
    // Errors about a single value of the instance, by feature name.
    this.fieldErrors = new Map();
    for (const { pointer, detail } of errors) {
      const name = pointer.match(/^\/instances\/0\/(.*)$/s)?.[1];
      if (name) this.fieldErrors.set(name.replaceAll("~1", "/").replaceAll("~0", "~"), detail);
    }
  }

  // Whether the same request may succeed another time.
  get isRetryable() {
    return ![413, 422].includes(this.status);
  }
}

// `body` is a file or an object. `tooLarge` is what to say if the service will not take that much.
export async function call(path, { body, signal, tooLarge, as = "json" } = {}) {
  // A header holds bytes, and the service compares them with its key in UTF-8.
  const key = String.fromCharCode(...new TextEncoder().encode(state.key ?? ""));
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  const [content, type] = body instanceof Blob ? [body, "application/octet-stream"] : [JSON.stringify(body), "application/json"];
  const sending = body ? { method: "POST", body: content, headers: { ...headers, "Content-Type": type } } : { headers };
  const unreachable = UNREACHABLE + ((content?.size ?? content?.length) > LARGE_BYTES ? MAYBE_LARGE : "");
  let response;
  try {
    response = await fetch(path, { ...sending, signal });
    if (response.ok) return await response[as]();
  } catch {
    throw new RequestError(unreachable);
  }
  const { status } = response;
  if (status === 502 || status === 504) throw new RequestError(unreachable, status);
  const { detail, errors } = await response.json().catch(() => ({}));
  const limit = detail?.match(/(?:body is over|instances than) the limit of ([\d,]+)( bytes)?/);
  const message = status === 413 ? tooLarge?.(limit && inWords(limit)) : STATUS_MESSAGES[status];
  throw new RequestError(message ?? detail ?? `The service rejected the request, with the status ${status}.`, status, errors);
}

export function modelPath({ name, version }, rest = "", query = {}) {
  const given = Object.entries({ version, ...query }).filter(([, value]) => value !== null);
  return `models/${encodeURIComponent(name)}${rest}?${new URLSearchParams(given)}`;
}

function inWords([, count, isBytes]) {
  const megabytes = Number(count.replaceAll(",", "")) / 2 ** 20;
  return isBytes ? { megabytes } : { count };
}
