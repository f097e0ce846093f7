// HTTP requests with a timeout.

import { CaptureError, withTimeout } from "./errors.js";

/** Resolves to `{status, body}`, where `body` is null unless it is JSON. Rejects with a CaptureError if there is no response. */
export async function sendRequest(url, { bearer, timeoutMs = 10_000, ...options }) {
  const controller = new AbortController();
  const headers = bearer ? { Authorization: `Bearer ${encodeHeader(bearer)}` } : {};
  const fetchJson = async () => {
    const response = await fetch(url, { ...options, headers, signal: controller.signal });
    return { status: response.status, body: await response.json().catch(() => null) };
  };
  try {
    return await withTimeout(timeoutMs, "no_answer", fetchJson());
  } catch (error) {
    controller.abort();
    throw error instanceof CaptureError ? error : new CaptureError(navigator.onLine ? "unreachable" : "offline");
  }
}

/** `fetch` throws on a character outside Latin-1, so a mistyped key would be reported as a network error. */
const encodeHeader = (text) => String.fromCharCode(...new TextEncoder().encode(text));
