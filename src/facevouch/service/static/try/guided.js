// The guided capture, run as a site would run it: open a session, show the element, and read the result.

import "../facevouch-capture.js";
import { callApi } from "./backend.js";

const dialog = document.querySelector("dialog");
dialog.querySelector("button").onclick = () => dialog.close();
dialog.addEventListener("facevouch-end", () => dialog.close());

/** Resolves to the session, once it has ended or the user has closed the dialog. */
export async function runGuidedCapture(reference, challenge) {
  const { id, token } = await callApi("POST", `v1/sessions?challenge=${challenge}`, { reference });
  // A phone cannot reach a service on loopback.
  const element = Object.assign(document.createElement("facevouch-capture"), { token, language: "en", noHandoff: true });
  dialog.append(element);
  dialog.showModal();
  await new Promise((resolve) => (dialog.onclose = resolve));
  element.remove();
  return callApi("DELETE", `v1/sessions/${id}`);
}
