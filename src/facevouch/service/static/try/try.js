// The local try-it page: files or the camera, with or without a reference, and the full result.

import { callApi } from "./backend.js";
import { Card } from "./card.js";
import { runGuidedCapture } from "./guided.js";

const UNFINISHED_MESSAGES = { pending: "The capture was closed.", exhausted: "No tries are left.", expired: "The session expired." };

const referenceZone = document.querySelector("#reference");
const [thumbnail, referenceNote, removeButton] = ["img", "p", "button"].map((selector) => referenceZone.querySelector(selector));
let reference = null;
let queue = Promise.resolve();

/** Add a card for the input `name`, and run `evaluate(card, reference)` after all earlier inputs. */
function enqueue(name, evaluate) {
  const inputReference = reference;
  const card = new Card(inputReference ? `${name} against ${inputReference.name}` : name);
  const run = () => {
    card.show("waiting");
    queue = queue.then(() => {
      card.show("checking");
      return evaluate(card, inputReference).catch((error) => card.show("error", error.message, error.isPermanent ? null : run));
    });
  };
  run();
}

function checkFiles(files) {
  for (const media of files) {
    enqueue(media.name, async (card, reference) => {
      card.showVerdict(await callApi("POST", `v1/${reference ? "verify" : "check"}?details=true`, { media, reference }));
    });
  }
}

function useCamera() {
  const challenge = document.querySelector("#challenge").checked;
  enqueue("The camera", async (card, reference) => {
    const { status, result } = await runGuidedCapture(reference, challenge);
    if (result) card.showVerdict(result);
    else card.show("unfinished", UNFINISHED_MESSAGES[status]);
  });
}

function setReference([file = null, ...others]) {
  reference = file;
  URL.revokeObjectURL(thumbnail.src);
  thumbnail.hidden = true;
  thumbnail.onload = () => (thumbnail.hidden = false); // a template, or a HEIC photo, cannot be displayed
  if (file) thumbnail.src = URL.createObjectURL(file);
  removeButton.hidden = !file;
  const unused = others.length ? `\nThere can be only one reference. Not used: ${others.map(({ name }) => name).join(", ")}.` : "";
  referenceNote.textContent = file ? `Faces are compared with ${file.name}.${unused}` : "With no reference, only liveness is checked.";
}

/** A browser lists a dropped directory as a file, whose upload then fails like a network error. */
function handleDrop({ target, dataTransfer }) {
  const files = [];
  for (const item of [...dataTransfer.items].filter(({ kind }) => kind === "file")) {
    const file = item.getAsFile();
    if (item.webkitGetAsEntry()?.isDirectory) new Card(file.name).show("error", "This is a folder. Open it, and drop the files in it.");
    else files.push(file);
  }
  handleFiles(target, files);
}

function handleFiles(target, files) {
  if (!files.length) return;
  if (referenceZone.contains(target)) setReference([...files]);
  else checkFiles([...files]);
}

for (const picker of document.querySelectorAll("[type=file]")) {
  picker.onchange = () => {
    handleFiles(picker, picker.files);
    picker.value = ""; // so that the same file can be chosen again
  };
}
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  handleDrop(event);
});
removeButton.onclick = () => setReference([]);
document.querySelector("#guided").onclick = (event) => {
  if (event.detail <= 1) useCamera(); // a double click starts one capture
};
setReference([]);
