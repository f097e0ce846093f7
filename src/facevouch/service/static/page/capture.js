// The hosted page: the element, and navigation back to the site or app that opened it.

import "../facevouch-capture.js";

const REDIRECT_DELAY_MS = 1500;

const element = document.querySelector("facevouch-capture");
const handedOff = new URLSearchParams(location.search).has("handoff");
const isInFrame = parent !== window; // the embedding site is then still visible
let redirectTimer;

// The history entry survives a reload, so the return URL is still known if the service is then unreachable.
const getReturnUrl = () => history.state?.returnUrl;

element.addEventListener("facevouch-screen", ({ detail: { title, language, returnUrl } }) => {
  if (returnUrl) history.replaceState({ returnUrl }, "");
  document.title = title;
  document.documentElement.lang = language;
  scrollTo(0, 0);
});

element.addEventListener("facevouch-end", ({ detail: { status, wasPending } }) => {
  (opener ?? parent).postMessage({ facevouch: status }, "*"); // any origin may receive it: it does not reveal the verdict
  // An app link needs a user gesture, so it is left to the button.
  if (status === "decided" && wasPending && /^https?:/i.test(getReturnUrl() ?? "")) {
    redirectTimer = setTimeout(() => location.replace(getReturnUrl()), REDIRECT_DELAY_MS);
  }
});

element.addEventListener("facevouch-close", () => {
  // A second navigation would abort the first, after the backend had consumed the result for it.
  clearTimeout(redirectTimer);
  if (getReturnUrl()) return;
  if (history.length > 1) history.back();
  else close();
});

addEventListener("hashchange", () => location.reload());
Object.assign(element, {
  token: location.hash.slice(1) || "missing", // the service reports it as unknown; with none, the element would wait
  returnUrl: getReturnUrl(),
  closable: !handedOff && !isInFrame && (history.length > 1 || Boolean(opener)),
  handedOff,
});
