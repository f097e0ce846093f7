// page/compatibility.js imports this file, so it must use nothing newer than ES2015.

// Every browser with these two also has the other features that the element uses.
export const isBrowserSupported = "requestVideoFrameCallback" in HTMLVideoElement.prototype && CSS.supports("container-type", "size");
