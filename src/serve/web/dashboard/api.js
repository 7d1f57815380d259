// The HTTP API. Paths are relative, since the app chooses where the scope is mounted.

const TOKEN = `partix token for ${location.pathname}`;

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;
export const setToken = (token) => sessionStorage.setItem(TOKEN, token);

export const topicPath = (topic) => `topics/${encodeURIComponent(topic)}`;
export const groupPath = ({ topic, group }) => `${topicPath(topic)}/groups/${encodeURIComponent(group)}`;

async function request(path, options) {
  const headers = hasToken() ? { authorization: `Bearer ${sessionStorage.getItem(TOKEN)}` } : {};
  const response = await fetch(path, { headers, ...options });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(error ?? `HTTP status ${response.status}`), { status: response.status });
}

export async function call(method, path, body) {
  const response = await request(path, { method, body: body && JSON.stringify(body) });
  return response.status === 204 ? null : response.json();
}

// Yields each event's fields. EventSource would not do: it cannot send a token.
export async function* events(path, signal) {
  const reader = (await request(path, { signal })).body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", read; !(read = await reader.read()).done; ) {
    const blocks = (rest + read.value).split("\n\n");
    rest = blocks.pop();
    for (const block of blocks) {
      yield Object.fromEntries(block.split("\n").map((line) => line.match(/^(\w*): (.*)$/s).slice(1)));
    }
  }
}

// A shell command that does the same as a request from this page.
export function curl(method, path, body) {
  const url = new URL(path, location.href).href.replaceAll("'", "%27");
  const token = hasToken() ? ' \\\n  -H "Authorization: Bearer $PARTIX_TOKEN"' : "";
  return `curl -X ${method} '${url}' -d '${body}'${token}`;
}
