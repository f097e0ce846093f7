// The session, as the service exposes it to a browser: without scores or the verdict.

import { CaptureError } from "./errors.js";
import { sendRequest } from "./request.js";

const CODE_BY_STATUS = { 408: "no_answer", 413: "too_large", 429: "busy", 500: "failed", 503: "unavailable", 504: "no_answer" };

/** The service's address, with a proxy's path prefix. It need not be the page's origin. */
export const SERVICE_URL = new URL("../../", import.meta.url);

/** The state of the session `token`. Its status is "unknown" for a token that the service does not know. */
export async function fetchState(token) {
  const { status, body } = await sendRequest(new URL("v1/capture", SERVICE_URL), { bearer: token });
  if ((status === 200 || status === 401) && body?.status) return body;
  if (status === 401 && body?.error) return { status: "unknown" };
  throw createStatusError(status);
}

/** The QR code of the hosted page for the session `token`, as rows of "0" and "1". */
export async function fetchQrCode(token) {
  const url = new URL("component/qr", SERVICE_URL);
  url.searchParams.set("service_url", SERVICE_URL);
  const { status, body } = await sendRequest(url, { bearer: token });
  if (status === 200 && body?.rows) return body.rows;
  throw createStatusError(status);
}

/** The reason codes in the `guidance` of a state or a step. */
export const getReasons = ({ guidance }) => guidance.map(({ reason }) => reason);

const createStatusError = (status) => new CaptureError(CODE_BY_STATUS[status] ?? (status >= 400 && status < 500 ? "refused" : "gateway"));
