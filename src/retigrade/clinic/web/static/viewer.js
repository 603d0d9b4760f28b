// One visit: both eyes side by side, and the patient's other visits.

import { refreshing } from "./live.js";
import { $, button, element, isPressed, keyButton, redraw, turns } from "./page.js";
import { Pane } from "./pane.js";
import { fetchAhead } from "./pictures.js";
import { place, reader } from "./place.js";
import { call, withQuery } from "./server.js";
import { actionBadge, capital, counted, patientName, reviewState } from "./words.js";

// As a clinician faces the patient: the right eye is on the left.
const EYES = ["right", "left", null];
export const TOGGLES = { b: "one-photo", o: "with-outlines", h: "with-heat", r: "red-free" };

const sideOf = (photo) => (photo.is_stray ? null : photo.eye);

export class Viewer {
  // Null while another visit loads.
  visit = null;
  #id = null;
  #panes;
  #takeTurn = turns();
  #onChange;

  constructor(onChange) {
    this.#onChange = onChange;
    this.#panes = EYES.map((eye) => new Pane(eye, (photo) => this.choose(photo), onChange));
    $("panes").append(...this.#panes.map((pane) => pane.root));
    this.#applyToggles();
  }

  // In the order of the screen.
  get photos() {
    return EYES.flatMap((eye) => this.visit?.photos.filter((photo) => sideOf(photo) === eye) ?? []);
  }

  get photo() {
    return this.photos.find((photo) => photo.id === place.photo) ?? null;
  }

  get pane() {
    return this.photo && this.#panes.find((pane) => pane.photo?.id === place.photo);
  }

  show(id) {
    [this.#id, this.visit] = [id, null];
    for (const pane of this.#panes) pane.show([]);
    $("viewer").ariaBusy = $("panel").ariaBusy = true;
    if (id === null) $("viewer").hidden = $("panel").hidden = true;
    this.#onChange();
    return this.refresh();
  }

  refresh = refreshing("show the visit", async () => {
    const isLatest = this.#takeTurn();
    if (this.#id === null) return;
    const visit = await call("GET", withQuery(`visits/${this.#id}`, reader())).catch((error) => {
      if (error.status !== 404) throw error;
    });
    if (!isLatest()) return;
    if (!visit) return this.show(this.#id === place.visit ? null : place.visit);
    this.visit = visit;
    $("viewer").hidden = $("panel").hidden = $("viewer").ariaBusy = $("panel").ariaBusy = false;
    this.#describe();
    this.choose((this.photo ?? this.nextToReview() ?? this.photos[0]).id);
    fetchAhead(visit.viewable);
  });

  choose(photo) {
    if (!this.visit) return;
    place.photo = photo;
    for (const pane of this.#panes) {
      const photos = this.photos.filter((one) => sideOf(one) === pane.eye);
      pane.show(photos, photo);
      pane.root.hidden = !photos.length && (pane.eye === null || this.visit.patient === null);
      pane.root.ariaCurrent = pane.photo?.id === photo;
    }
    this.#onChange();
  }

  step(by) {
    const next = this.photos[this.photos.indexOf(this.photo) + by];
    if (next) this.choose(next.id);
  }

  nextToReview(except = null) {
    const own = this.photos.filter((photo) => photo.is_viewable && !photo.is_stray && photo.id !== except);
    const isArbitrating = place.list === "disputed" && this.visit.action;
    return own.find((photo) => (isArbitrating ? photo.disputed : !photo.mine));
  }

  showEarlier() {
    const visits = this.visit?.visits ?? [];
    if (visits.length > 1) this.show((visits[visits.findIndex(({ id }) => id === this.#id) + 1] ?? visits[0]).id);
  }

  toggle(key) {
    keyButton(key).ariaPressed = !isPressed(key);
    this.#applyToggles();
  }

  #applyToggles() {
    for (const [key, name] of Object.entries(TOGGLES)) $("panes").classList.toggle(name, isPressed(key));
  }

  #describe() {
    const { visit } = this;
    const facts = [visit.birth_date && `born ${visit.birth_date}`, visit.visit && `visit ${visit.visit}`, visit.source];
    const waiting = visit.waiting && `${counted(visit.waiting, "more photo")} being graded`;
    $("patient").textContent = (visit.patient === null ? "" : "Patient ") + patientName(visit);
    $("decision").replaceChildren(actionBadge(visit));
    $("about").textContent = capital([...facts, reviewState(visit), waiting].filter(Boolean).join(" · "));
    $("reasons").textContent = visit.patient === null ? "" : capital(visit.reason ?? "");
    keyButton("l").disabled = !visit.action || visit.patient === null;
    $("add-retake").disabled = visit.patient === null;
    const tabs = visit.visits.map((other) => {
      const tab = button(`${other.visit} `, other.id, (id) => this.show(id));
      tab.append(actionBadge(other));
      return Object.assign(tab, { ariaCurrent: other.id === visit.id });
    });
    $("visits").hidden = tabs.length < 2;
    redraw($("visits"), element("span", "soft", "Visits ", element("kbd", "", "E")), ...tabs);
    $("viewer").classList.toggle("other-visit", visit.id !== place.visit);
  }
}
