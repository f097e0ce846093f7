// The element's shadow DOM. It holds no text: view.js inserts that as text nodes.

const TICK = `<path d="m14 25 7 7 13-15"/>`;
const HEAD = `<path class="body" d="M14 80a26 17 0 0 1 52 0z"/><ellipse class="head" cx="40" cy="36" rx="18" ry="22"/>`;
const EYES = `<path d="M33 32v2M47 32v2"/>`;
const SMILE = `<path d="M34 45q6 5 12 0"/>`;
const FITTING_FACE = `${HEAD}${EYES}${SMILE}<ellipse class="guide" cx="40" cy="36" rx="25" ry="30"/>`;

/** The drawing for each of a start screen's steps. */
export const STEP_DRAWINGS = {
  start: [
    FITTING_FACE,
    `${HEAD}<g class="turning"><path d="M27 32v2M39 32v2M32 36l-3 5h3M29 47q5 3 10-1"/></g><path class="accent" d="M17 36H5l5-5m-5 5 5 5"/>`,
    `${HEAD}${EYES}${SMILE}<g class="badge" transform="translate(53 4) scale(.5)"><circle cx="24" cy="24" r="24"/>${TICK}</g>`,
  ],
  start_still: [
    FITTING_FACE,
    `${HEAD}<path d="M29 33q4 4 8 0M43 33q4 4 8 0"/>${SMILE}<path class="accent" d="m15 27-5-3m5 10H9m56-7 5-3m-5 10h6"/>`,
    `${HEAD}${EYES}<ellipse cx="40" cy="46" rx="4" ry="5"/><path class="accent" d="M64 41q3 5 0 10m6-14q5 9 0 18"/>`,
  ],
};

export const TICK_ICON = `<svg viewBox="0 0 48 48" aria-hidden="true">${TICK}</svg>`;

export const TEMPLATE = `
<div id="frame" tabindex="-1" hidden>
  <div id="brand" hidden><img alt="" hidden /><span></span></div>
  <svg id="symbol" viewBox="0 0 48 48" aria-hidden="true">
    <path class="face" d="M4 14V9a5 5 0 0 1 5-5h5M34 4h5a5 5 0 0 1 5 5v5M44 34v5a5 5 0 0 1-5 5h-5M14 44H9a5 5 0 0 1-5-5v-5M17 17v4M31 17v4M16 30q8 8 16 0" />
    <path class="problem" d="M24 4a20 20 0 0 0 0 40 20 20 0 0 0 0-40M24 14v13M24 34v.1" />
    <path class="sent" d="M43 5 5 20l15 8 8 15zM43 5 20 28" />
    <path class="busy" d="M24 4a20 20 0 1 0 20 20" />
  </svg>
  <div id="title" role="heading" aria-live="assertive" aria-atomic="true" dir="auto"></div>
  <ol id="steps" hidden></ol>
  <svg id="qr" role="img" shape-rendering="crispEdges"><path /></svg>
  <p id="text" role="status" dir="auto"></p>
  <div id="stage">
    <div id="preview">
      <div id="viewport">
        <video muted playsinline disablepictureinpicture aria-hidden="true"></video>
        <div id="oval"></div>
      </div>
      <svg id="ring" viewBox="0 0 102 136" aria-hidden="true"><path pathLength="1" d="M51 0a51 68 0 0 1 0 136A51 68 0 0 1 51 0" /></svg>
      <div id="badge">${TICK_ICON}</div>
      <svg id="arrow" viewBox="0 0 48 48" aria-hidden="true"><path d="M36 24H13M23 13 12 24l11 11" /></svg>
    </div>
  </div>
  <div id="status">
    <div id="ticks" role="img" hidden></div>
    <progress value="0"></progress>
  </div>
  <label id="mirrored" hidden><input type="checkbox" /><span></span></label>
  <div id="controls">
    <select id="cameras" hidden></select>
    <button id="stop" class="quiet" hidden></button>
    <button id="action" hidden></button>
    <button id="secondary" class="quiet" hidden></button>
    <a id="back" class="button" hidden></a>
  </div>
  <p id="privacy" dir="auto" hidden></p>
</div>`;
