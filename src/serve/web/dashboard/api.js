// The HTTP API. Paths are relative, since the app chooses where the scope is mounted.

const TOKEN = `partix token for ${location.pathname}`;
const READ_MS = 20_000;
// By default the server answers every request within a minute.
const WRITE_MS = 65_000;
const RETRY_MS = 2000;
// The server refuses a longer address without saying why.
const LONGEST_PATH = 65_000;

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;
export const setToken = (token) => sessionStorage.setItem(TOKEN, token);
export const forgetToken = () => sessionStorage.removeItem(TOKEN);

export const topicPath = (topic) => `topics/${encodeURIComponent(topic)}`;
export const groupPath = ({ topic, group }) => `${topicPath(topic)}/groups/${encodeURIComponent(group)}`;

// A place in each partition of a log, as a search takes it.
export const bookmark = (log, offsets) => `${log}:${offsets.join(",")}`;

// A request that failed. It has no `status` if no whole reply came.
export class Failure extends Error {
  constructor(message, status, hadNoEffect = false) {
    super(message);
    this.status = status;
    // Asking again would get the same answer.
    this.isRefusal = status < 500;
    // Otherwise a change that was asked for may have been made.
    this.hadNoEffect = this.isRefusal || hadNoEffect;
  }
}

function asFailure(error) {
  if (error instanceof Failure) return error;
  return new Failure(error.name === "TimeoutError" ? "no reply came in time" : "the connection failed");
}

async function request(path, { headers = {}, ...options }) {
  if (path.length > LONGEST_PATH) throw new Failure("what was asked for is too long to be sent in an address", 414);
  if (hasToken()) headers.authorization = `Bearer ${sessionStorage.getItem(TOKEN)}`;
  const response = await fetch(path, { headers, ...options });
  if (response.ok) return response;
  if (response.status === 401) dispatchEvent(new Event("signedout"));
  const { error, no_effect: hadNoEffect } = await response.json().catch(() => ({}));
  throw new Failure(String(error ?? `HTTP status ${response.status}`), response.status, hadNoEffect);
}

async function call(path, options) {
  try {
    const response = await request(path, options);
    return response.status === 204 ? null : await response.json();
  } catch (error) {
    throw asFailure(error);
  }
}

export const read = (path, signal) => call(path, { signal: AbortSignal.any([signal, AbortSignal.timeout(READ_MS)]) });

// Leaving the page does not cancel a change: its outcome is still to be told.
export function write(method, path, body, headers) {
  return call(path, { method, headers, body: JSON.stringify(body), signal: AbortSignal.timeout(WRITE_MS) });
}

export const sleep = (ms) => new Promise((wake) => setTimeout(wake, ms));

// Reads until it is answered or refused, and tells `onRetry` of each failure on the way.
export async function readPatiently(path, signal, onRetry) {
  for (;;) {
    try {
      return await read(path, signal);
    } catch (failure) {
      if (failure.isRefusal || signal.aborted) throw failure;
      onRetry(failure);
      await sleep(RETRY_MS);
    }
  }
}

// Yields the whole pieces that each chunk of a reply completes, which may be none.
async function* pieces(response, separator) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", chunk; !(chunk = await reader.read()).done; ) {
    const whole = (rest + chunk.value).split(separator);
    rest = whole.pop();
    yield whole;
  }
}

// Reads a reply that may take long. Its lines add up to one object, which `onState` gets as it grows.
// Only silence times out, and `signal` also cancels the server's work.
export async function readWithProgress(path, signal, onState, body) {
  const [state, connection] = [{}, new AbortController()];
  const giveUp = () => connection.abort(new DOMException("silence", "TimeoutError"));
  let timer = setTimeout(giveUp, READ_MS);
  try {
    const flagged = `${path}${path.includes("?") ? "&" : "?"}progress`;
    const sent = body && { method: "POST", body: JSON.stringify(body) };
    const response = await request(flagged, { ...sent, signal: AbortSignal.any([signal, connection.signal]) });
    for await (const lines of pieces(response, "\n")) {
      clearTimeout(timer);
      timer = setTimeout(giveUp, READ_MS);
      for (const { done, error, status, ...fields } of lines.filter(Boolean).map((it) => JSON.parse(it))) {
        if (error !== undefined) throw new Failure(String(error), status);
        Object.assign(state, fields);
        if (done) {
          delete state.progress;
          return state;
        }
        onState(state);
      }
    }
    throw new Failure("the reply was cut short");
  } catch (error) {
    throw asFailure(error);
  } finally {
    clearTimeout(timer);
  }
}

// Yields each event's fields, and none for a part of a long event, as a sign of life.
// EventSource would not do: it cannot send a token.
export async function* events(path, signal) {
  try {
    for await (const blocks of pieces(await request(path, { signal }), "\n\n")) {
      if (blocks.length === 0) yield {};
      for (const block of blocks) {
        yield Object.fromEntries(block.split("\n").map((line) => line.match(/^([^:]*):? ?(.*)$/s).slice(1)));
      }
    }
  } catch (error) {
    throw asFailure(error);
  }
}

// A shell command that does the same as a request from this page.
export function curl(method, path, body) {
  const url = new URL(path, location.href).href.replaceAll("'", "%27");
  const token = hasToken() ? ' \\\n  -H "Authorization: Bearer $PARTIX_TOKEN"' : "";
  return `curl -X ${method} '${url}' -d '${body}'${token}`;
}
