// Selection of a language from the service's catalogue.
// page/compatibility.js imports this file, so it must use nothing newer than ES2015.

import { catalogue } from "../../component/config.js";

/** The first language in the catalogue among `preferredTags`, the browser's languages and English. */
export function selectLanguage(...preferredTags) {
  const candidates = [];
  for (const tag of [...preferredTags, ...navigator.languages].filter(Boolean)) {
    const subtags = tag.toLowerCase().split(/[-_]/);
    for (; subtags.length; subtags.pop()) candidates.push(subtags.join("-"));
  }
  const tag = candidates.find((candidate) => Object.keys(catalogue).indexOf(candidate) >= 0) || "en";
  return { tag, messages: catalogue[tag] };
}

/** Replace each `{key}` in `message` with `values[key]`. */
export const formatMessage = (message, values) => message.replace(/\{(\w+)\}/g, (placeholder, key) => (key in values ? values[key] : placeholder));
