// Requests to the server. Each fails with a message for the user, and none hangs for ever.

import { element } from "./page.js";

const PATIENCE = 10_000;
export const LONG_PATIENCE = 300_000;

export class ServerError extends Error {
  // The status is 0 where the server did not answer.
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

// A list repeats its name, and null is left out.
export function withQuery(path, values) {
  const pairs = Object.entries(values).flatMap(([name, given]) => [given ?? []].flat().map((value) => [name, value]));
  return `${path}?${new URLSearchParams(pairs)}`;
}

async function request(method, path, body, patience, read) {
  const isJson = body && !(body instanceof FormData);
  const content = isJson ? { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } } : { body };
  let response, answer;
  try {
    response = await fetch(path, { method, ...content, signal: AbortSignal.timeout(patience) });
    if (response.ok) return await read(response);
    answer = await response.json().catch(() => ({}));
  } catch {
    throw new ServerError("the server does not answer", 0);
  }
  const message = typeof answer.detail === "string" ? answer.detail : `the server answered ${response.status}`;
  throw new ServerError(message, response.status);
}

export const call = (method, path, body, patience = PATIENCE) =>
  request(method, `/review/${path}`, body, patience, (response) => response.json());

export const fetchFile = (path) => request("GET", path, undefined, LONG_PATIENCE, (response) => response.blob());

export function saveLink(href, download) {
  Object.assign(element("a", ""), { href, download }).click();
}

// Fetched first, so that a failure is seen on the page.
export async function download(path, name) {
  const file = await fetchFile(path);
  const mark = file.type.startsWith("text/csv") ? "\ufeff" : ""; // without it, Excel garbles names
  const address = URL.createObjectURL(new Blob([mark, file], { type: file.type }));
  saveLink(address, name);
  setTimeout(() => URL.revokeObjectURL(address), PATIENCE);
}
