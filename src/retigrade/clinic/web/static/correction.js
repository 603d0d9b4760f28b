// The dialog that gives a photo its patient, visit and eye, or sets it aside.

import { hasName } from "./grading.js";
import { $, element, openDialog, say, trying, turns } from "./page.js";
import { place, reader } from "./place.js";
import { call, withQuery } from "./server.js";
import { patientName } from "./words.js";

const form = $("correction-form");
const takeTurn = turns();

// `onMoved` gets the visit that the photo is in afterwards.
export function correct(visit, photo, onMoved) {
  if (!photo || !hasName()) return;
  form.reset();
  $("correction-file").textContent = photo.file;
  $("set-aside").hidden = photo.set_aside;
  form.confirms.parentElement.hidden = !photo.is_only_named;
  form.patient.value = visit.patient ?? photo.patient ?? "";
  form.visit.value = visit.visit ?? photo.visit ?? "";
  form.eye.value = photo.eye ?? "";
  const save = trying("correct the photo", async (change) => {
    const moved = await call("POST", `photos/${photo.id}/corrections`, { reviewer: place.reviewer, ...change });
    $("correction").close();
    say(`${change.set_aside ? "Set aside" : "Corrected"} ${photo.file}`);
    await onMoved(moved.visit);
  });
  form.onsubmit = (event) => {
    event.preventDefault();
    const { patient, visit, eye, join } = Object.fromEntries(new FormData(form));
    const whose = join ? { join: Number(join) } : { patient, visit: visit.trim() || null };
    save({ ...whose, eye, confirms_id: form.confirms.checked });
  };
  $("set-aside").onclick = () => save({ set_aside: true });
  form.patient.oninput = () => offerVisits(null);
  openDialog("correction");
  form.patient.select();
  offerVisits(visit.id);
}

// Nothing is chosen for the reviewer where the id is known: two clinics can both have a patient 10.
const offerVisits = trying("search for the patient", async (chosen) => {
  const [isLatest, search] = [takeTurn(), form.patient.value.trim()];
  const asNew = form.querySelector('[name=join][value=""]');
  asNew.checked = false;
  $("candidates").replaceChildren();
  const { rows } = search ? await call("GET", withQuery("worklist", { search, limit: 8, ...reader() })) : { rows: [] };
  if (!isLatest()) return;
  const known = rows.filter((row) => row.patient !== null);
  const options = known.map((row) => {
    const choice = { type: "radio", name: "join", value: row.id, checked: row.id === chosen };
    const about = [patientName(row), row.birth_date && `born ${row.birth_date}`, row.visit, row.source];
    return element("label", "", Object.assign(element("input", ""), choice), ` ${about.filter(Boolean).join(" · ")}`);
  });
  $("candidates").replaceChildren(...options);
  asNew.checked ||= !known.length;
});
