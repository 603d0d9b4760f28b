// Ties the page together: keys, buttons and saving reviews.

import { $, call, complain, gradeName, say } from "./page.js";
import { acceptUploads } from "./upload.js";
import { Viewer } from "./viewer.js";
import { Worklist } from "./worklist.js";

const PAN = { ArrowLeft: [80, 0], ArrowRight: [-80, 0], ArrowUp: [0, 80], ArrowDown: [0, -80] };

const viewer = new Viewer();
const worklist = new Worklist((id) => viewer.show(id).catch((error) => complain(`Could not show the photo: ${error.message}`)));

async function review(choose) {
  const photo = viewer.showing;
  const reviewer = $("reviewer").value.trim();
  if (!photo) return;
  if (!reviewer) {
    say("Enter your name first");
    $("reviewer").focus();
    return;
  }
  const grade = choose(photo.result.grade);
  viewer.showing = null; // a second key press must wait for the next photo
  try {
    worklist.update(await call("POST", `photos/${photo.id}/reviews`, { grade, reviewer }));
    say(`Saved ${photo.result.file}: ${gradeName(grade)}`);
    if (worklist.selected !== photo.id || worklist.move(1)) return;
    await viewer.show(photo.id);
  } catch (error) {
    complain(`The review of ${photo.result.file} was not saved: ${error.message}`);
    if (worklist.selected === photo.id) viewer.showing = photo;
  }
}

const GRADING_KEYS = {
  Enter: () => review((modelGrade) => modelGrade),
  u: () => review(() => null),
  ...Object.fromEntries([0, 1, 2, 3, 4].map((grade) => [grade, () => review(() => grade)])),
};
const KEYS = {
  ...GRADING_KEYS,
  ArrowDown: () => worklist.move(1),
  ArrowUp: () => worklist.move(-1),
  h: () => viewer.toggle("h"),
  o: () => viewer.toggle("o"),
  r: () => viewer.toggle("r"),
  "+": () => viewer.zoom(1.5),
  "=": () => viewer.zoom(1.5),
  "-": () => viewer.zoom(1 / 1.5),
};

document.onkeydown = (event) => {
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  if (event.target === $("reviewer") && key === "Enter") return $("list").focus();
  const belongsToControl = event.target.matches("input, select") || (key === "Enter" && event.target.matches("button"));
  if (belongsToControl || event.ctrlKey || event.metaKey || event.altKey || !(key in KEYS || key in PAN)) return;
  event.preventDefault();
  if (event.shiftKey && key in PAN) viewer.pan(...PAN[key]);
  else if (!(event.repeat && key in GRADING_KEYS)) KEYS[key]?.();
};

for (const button of document.querySelectorAll("[data-key]")) {
  // A click must not take the focus, or Enter would repeat this button on the next photo.
  button.onmousedown = (event) => event.preventDefault();
  button.onclick = KEYS[button.dataset.key];
}

// A ticked box must not keep the keys.
for (const box of document.querySelectorAll(".legend input")) box.onchange = () => $("list").focus();

$("reviewer").value = localStorage.reviewer ?? "";
$("reviewer").oninput = () => (localStorage.reviewer = $("reviewer").value);

$("export").onclick = () => location.assign(`/review/export${worklist.batch ? `?batch=${worklist.batch}` : ""}`);
$("delete").onclick = async () => {
  if (!confirm(`Delete ${$("batch").selectedOptions[0].text}, with its photos and reviews? This cannot be undone.`)) return;
  try {
    await call("DELETE", `batches/${worklist.batch}`);
    await worklist.load();
    say("Deleted");
  } catch (error) {
    complain(`Could not delete the batch: ${error.message}`);
  }
};

acceptUploads(worklist);
worklist.load().catch((error) => complain(`Could not load the worklist: ${error.message}`));
