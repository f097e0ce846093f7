// The calls that a backend would make, with a prompt for the API key if the service requires one.

import { catalogue } from "../../component/config.js";
import { sendRequest } from "../component/request.js";

const UPLOAD_TIMEOUT_MS = 120_000;

const form = document.querySelector("#key");
const field = form.querySelector("input");
let key = "";

/** Resolves to the response body. `files` maps field names to a File or null. Rejects with an Error whose message can be shown. */
export async function callApi(method, url, files = {}) {
  const body = new FormData();
  for (const [name, file] of Object.entries(files)) if (file) body.append(name, file);
  const options = { method, body: Object.values(files).some(Boolean) ? body : null, timeoutMs: UPLOAD_TIMEOUT_MS };
  for (;;) {
    const response = await sendRequest(url, { ...options, bearer: key }).catch(({ code }) => {
      throw new Error(catalogue.en.screens[code].join(". "));
    });
    if (response.status === 401) await promptForKey();
    else if (response.status < 300 && response.body) return response.body;
    else throw createError(response);
  }
}

/** The error's `isPermanent` is true if the same request would be rejected again. */
function createError({ status, body }) {
  const error = new Error(body?.error ?? `The response was HTTP ${status}, and did not come from the service.`);
  return Object.assign(error, { isPermanent: [413, 422].includes(status) });
}

function promptForKey() {
  form.hidden = false;
  form.querySelector("p").textContent = key ? "That key is wrong. Enter the value of FACEVOUCH_API_KEY." : "This service was started with an API key. Enter it to go on.";
  field.focus();
  field.select();
  return new Promise((resolve) => form.addEventListener("submit", resolve, { once: true }));
}

form.onsubmit = (event) => {
  event.preventDefault();
  key = field.value.trim();
  form.hidden = true;
};
