// Types of the <facevouch-capture> element. No event reveals the verdict: read the session on your backend.

export type Prompt = "centre" | "left" | "right" | "up" | "down";
export type EndStatus = "decided" | "exhausted" | "expired";

export interface FacevouchCaptureEventMap {
  /** Another screen is displayed, such as "start", "capturing", "checking" or an error's code. */
  "facevouch-screen": CustomEvent<{ screen: string; title: string; language: string; returnUrl: string | null }>;
  /** The service responded to a frame. `guidance` holds reason codes. */
  "facevouch-step": CustomEvent<{ prompt: Prompt | null; guidance: string[]; progress: number; completedMoves: number; totalMoves: number }>;
  /** An attempt must be repeated, and the element offers to. */
  "facevouch-retry": CustomEvent<{ reasons: string[]; triesLeft: number }>;
  /** The camera, the network or the service failed, or the person stopped. The element offers to try again. */
  "facevouch-error": CustomEvent<{ code: string }>;
  /** The session has ended. `wasPending` is false if it had ended before the element loaded it. */
  "facevouch-end": CustomEvent<{ status: EndStatus; wasPending: boolean }>;
  /** The person pressed "Go back" or "Continue". */
  "facevouch-close": CustomEvent<null>;
}

/** Each has an attribute, named in kebab case. A change restarts the element. */
export interface FacevouchCaptureProperties {
  /** The session's token. Without one, the element waits. */
  token: string | null;
  /** A language tag. It takes precedence over the session's language and the browser's. */
  language: string | null;
  /** The target of "Go back" and "Continue", if the session has no `return_url`. */
  returnUrl: string | null;
  /** The level of the element's heading, "1" to "6". The default is "2". */
  headingLevel: string | null;
  /** Whether the camera delivers mirrored frames. */
  mirrored: boolean;
  /** Whether "Go back" and "Continue" are shown with no return URL. Handle `facevouch-close` if so. */
  closable: boolean;
  /** Whether the QR code for a phone is hidden. */
  noHandoff: boolean;
  /** Whether another device showed the QR code, and will follow the return URL itself. */
  handedOff: boolean;
}

export interface FacevouchCapture extends FacevouchCaptureProperties {}

export class FacevouchCapture extends HTMLElement {
  /** The displayed screen. The `screen` attribute reflects it, for style sheets. */
  readonly screen: string | null;
}

declare global {
  interface HTMLElementTagNameMap {
    "facevouch-capture": FacevouchCapture;
  }
  // The events bubble, so any element can listen for them.
  interface HTMLElementEventMap extends FacevouchCaptureEventMap {}
}
