// Requests follow from the state. A response is only shown with the request that produced it,
// so a late or superseded one is never mistaken for the current one.

import { change, state } from "./state.js";

/**
 * Gives { waiting, response, error, earlier, retry }, and starts `ask` if the question is new.
 *
 * A `purpose` has one request at a time. While its `subject` stays the same, the last good response
 * is offered as `earlier`, and `pause` milliseconds pass before asking, as the user may be typing.
 */
export function need(purpose, { subject, question = null, pause = 0 }, ask) {
  const [about, asked] = [JSON.stringify(subject), JSON.stringify(question)];
  const last = state.requests[purpose];
  if (last?.about === about && last.asked === asked) return last;
  last?.cancel();

  const earlier = last?.about === about ? (last.response ?? last.earlier) : undefined;
  const controller = new AbortController();
  const put = (request) => change({ requests: { ...state.requests, [purpose]: request } });
  const settle = (outcome) => state.requests[purpose] === request && put({ ...request, waiting: false, ...outcome });
  const start = () => ask(controller.signal).then((response) => settle({ response }), (error) => settle({ error }));
  const timer = setTimeout(start, earlier ? pause : 0);
  const request = {
    about,
    asked,
    earlier,
    waiting: true,
    retry: () => put({ ...request, asked: undefined }),
    cancel() {
      clearTimeout(timer);
      controller.abort();
    },
  };
  return (state.requests[purpose] = request);
}
