// The <facevouch-capture> element. facevouch-capture.d.ts declares its properties and events.

import { CaptureFlow } from "./component/flow.js";

const TAG_NAME = "facevouch-capture";
const TEXT_ATTRIBUTES = { token: "token", language: "language", returnUrl: "return-url", headingLevel: "heading-level" };
const BOOLEAN_ATTRIBUTES = { mirrored: "mirrored", closable: "closable", noHandoff: "no-handoff", handedOff: "handed-off" };
const ATTRIBUTES = { ...TEXT_ATTRIBUTES, ...BOOLEAN_ATTRIBUTES };

export class FacevouchCapture extends HTMLElement {
  static observedAttributes = Object.values(ATTRIBUTES);
  #controller = null;
  #isRestartQueued = false;

  constructor() {
    super();
    this.attachShadow({ mode: "open" });
  }

  get screen() {
    return this.getAttribute("screen");
  }

  connectedCallback() {
    // A property that was set before this module loaded shadows its accessor.
    for (const property of Object.keys(this).filter((name) => name in ATTRIBUTES)) {
      const value = this[property];
      delete this[property];
      this[property] = value;
    }
    this.#queueRestart();
  }

  disconnectedCallback() {
    this.#controller?.abort(); // turns the camera off
  }

  attributeChangedCallback(name, oldValue, newValue) {
    if (oldValue !== newValue) this.#queueRestart();
  }

  /** Attributes that change in the same task cause one restart. */
  #queueRestart() {
    if (this.#isRestartQueued) return;
    this.#isRestartQueued = true;
    queueMicrotask(() => {
      this.#isRestartQueued = false;
      this.#controller?.abort();
      if (!this.isConnected) return;
      this.#controller = new AbortController();
      const { signal } = this.#controller;
      const options = Object.fromEntries(Object.keys(ATTRIBUTES).map((property) => [property, this[property]]));
      const emit = (type, detail) => {
        if (signal.aborted) return;
        if (type === "screen") this.setAttribute("screen", detail.screen);
        this.dispatchEvent(new CustomEvent(`facevouch-${type}`, { detail, bubbles: true, composed: true }));
      };
      new CaptureFlow(this.shadowRoot, options, emit, signal).start();
    });
  }
}

for (const [property, attribute] of Object.entries(ATTRIBUTES)) {
  const isBoolean = property in BOOLEAN_ATTRIBUTES;
  Object.defineProperty(FacevouchCapture.prototype, property, {
    get() {
      return isBoolean ? this.hasAttribute(attribute) : this.getAttribute(attribute);
    },
    set(value) {
      if (isBoolean || !value) this.toggleAttribute(attribute, Boolean(value));
      else this.setAttribute(attribute, value);
    },
  });
}

if (!customElements.get(TAG_NAME)) customElements.define(TAG_NAME, FacevouchCapture);
