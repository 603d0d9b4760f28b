// Ties the page together: its parts, keys and buttons.

import { showAgreement } from "./agreement.js";
import { offerBatches } from "./batches.js";
import { correct } from "./correction.js";
import { ACTIONS, GRADES, Grading } from "./grading.js";
import { follow } from "./live.js";
import { $, keyButton, openDialog, releaseKeys, trying } from "./page.js";
import { describe } from "./panel.js";
import { fetchAhead } from "./pictures.js";
import { place } from "./place.js";
import { download } from "./server.js";
import { acceptUploads } from "./upload.js";
import { TOGGLES, Viewer } from "./viewer.js";
import { Worklist } from "./worklist.js";

const viewer = new Viewer(() => {
  grading.follow();
  if (viewer.photo) describe(viewer.visit, viewer.photo, (id) => worklist.open(id));
  if (viewer.pane?.isDrawn) fetchAhead(worklist.next(needsAnswer)?.viewable ?? []);
});
const worklist = new Worklist((id) => viewer.show(id));
const grading = new Grading(viewer, moveOn);

const refresh = () => Promise.all([worklist.refresh(), viewer.refresh()]);

function needsAnswer({ review, answered }) {
  if (place.list === "disputed") return review === "disputed";
  return !answered && !(place.list === "unreviewed" && review === "reviewed");
}

// To the visit's next photo, else to the next visit, unless the reviewer has gone elsewhere meanwhile.
async function moveOn(saved) {
  await refresh();
  if (viewer.photo?.id !== saved.id) return;
  const [photo, visit] = [viewer.nextToReview(saved.id), worklist.next(needsAnswer)];
  if (photo) viewer.choose(photo.id);
  else if (visit && viewer.visit.id === place.visit) worklist.select(visit.id);
}

const saveLetter = trying("make the letter", async () => {
  const { visit } = viewer;
  if (!visit || keyButton("l").disabled) return;
  await download(`/review/visits/${visit.id}/letter`, `letter ${visit.patient} ${visit.visit}.pdf`);
});

const keysFor = (keys, act) => Object.fromEntries(Object.keys(keys).map((key) => [key, () => act(key)]));
// A key that is held down repeats only these.
const MOVING_KEYS = {
  ArrowDown: () => worklist.move(1),
  ArrowUp: () => worklist.move(-1),
  ArrowRight: () => viewer.step(1),
  ArrowLeft: () => viewer.step(-1),
  "+": () => viewer.pane?.zoom(1.5),
  "=": () => viewer.pane?.zoom(1.5),
  "-": () => viewer.pane?.zoom(1 / 1.5),
};
const PAN = { ArrowLeft: [80, 0], ArrowRight: [-80, 0], ArrowUp: [0, 80], ArrowDown: [0, -80] };
const KEYS = {
  ...MOVING_KEYS,
  ...keysFor(GRADES, (key) => grading.grade(GRADES[key])),
  ...keysFor(ACTIONS, (key) => grading.chooseAction(key)),
  ...keysFor(TOGGLES, (key) => viewer.toggle(key)),
  Enter: () => grading.confirmModel(),
  y: () => grading.agree(),
  Escape: () => grading.cancel(),
  m: () => grading.toggleOedema(),
  e: () => viewer.showEarlier(),
  c: () => correct(viewer.visit, viewer.photo, (id) => worklist.open(id)),
  l: saveLetter,
  "/": () => $("search").select(),
  "?": () => openDialog("keys"),
};

document.onkeydown = (event) => {
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  if (document.querySelector("dialog[open]") || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("#reviewer, #search")) {
    if (["Enter", "Escape", "ArrowDown"].includes(key) && !event.isComposing) releaseKeys();
    return;
  }
  if (!(key in KEYS) || (key === "Enter" && event.target.matches("button"))) return;
  event.preventDefault();
  if (event.shiftKey && key in PAN) viewer.pane?.pan(...PAN[key]);
  else if (!event.repeat || key in MOVING_KEYS) KEYS[key]();
};

for (const button of document.querySelectorAll("[data-key]")) {
  const { key } = button.dataset;
  button.onclick = (event) => (event.detail < 2 || key in MOVING_KEYS) && KEYS[key]();
}

// Whatever is clicked or closed, the next key grades: it neither repeats a button nor goes on in the name.
document.onmousedown = (event) => {
  if (event.target.closest("dialog") || !event.target.closest("button, fieldset, .stage, #worklist li")) return;
  event.preventDefault();
  releaseKeys();
};
for (const dialog of document.querySelectorAll("dialog")) dialog.onclose = releaseKeys;
for (const box of document.querySelectorAll("#masked, .legend input")) box.addEventListener("change", releaseKeys);

function applyMask() {
  $("masked").checked = place.masked;
  for (const button of document.querySelectorAll(".reveals")) button.disabled = place.masked;
}

$("masked").onchange = () => {
  place.masked = $("masked").checked;
  applyMask();
  const isRevealing = document.querySelector(`[data-list="${place.list}"]`).disabled;
  worklist.restart(isRevealing ? { list: "unreviewed" } : {});
};
$("reviewer").value = place.reviewer;
$("reviewer").oninput = () => (place.reviewer = $("reviewer").value.trim());
$("reviewer").onchange = refresh;
$("export-visits").onclick = trying("export the visits", () => download("/api/visits.csv", "retigrade-visits.csv"));
$("open-agreement").onclick = showAgreement;
$("open-outbox").onclick = () => openDialog("outbox");

history.replaceState(null, "", "/"); // the token has become a cookie, and need not stay in sight
applyMask();
offerBatches(worklist);
acceptUploads(() => viewer.visit?.id ?? null);
viewer.show(place.visit);
follow(refresh);
releaseKeys();
