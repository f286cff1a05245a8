// Calls the server's JSON interface. A failure is an Error whose message is for the user.

const STOPPED = "The server does not answer. Run `reelcap serve` again, and open the address that it prints.";

export async function api(method, path, { query = {}, body } = {}) {
  const isJson = body && !(body instanceof Blob);
  const response = await fetch(`api/${path}?${new URLSearchParams(query)}`, {
    method,
    body: isJson ? JSON.stringify(body) : body,
    headers: isJson ? { "Content-Type": "application/json" } : {},
  }).catch(() => { throw new Error(STOPPED); });
  const answer = response.headers.get("Content-Type") === "application/json" && response.status !== 204
    ? await response.json()
    : { detail: await response.text() };
  if (!response.ok) throw Object.assign(new Error(answer.detail), { status: response.status });
  return answer;
}

export const shotPath = shot => `shots/${encodeURIComponent(shot.id)}`;
