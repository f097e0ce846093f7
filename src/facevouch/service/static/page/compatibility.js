// Tells the user that the browser is too old, even if it cannot parse the element's modules.
// The page loads this module on its own. It and its imports must use nothing newer than ES2015.

import { selectLanguage } from "../component/messages.js";
import { isBrowserSupported } from "../component/support.js";

if (!isBrowserSupported) {
  const language = selectLanguage();
  document.documentElement.lang = language.tag;
  document.querySelector("h1").textContent = language.messages.screens.old_browser[0];
  document.querySelector("p").textContent = language.messages.screens.old_browser[1];
}
