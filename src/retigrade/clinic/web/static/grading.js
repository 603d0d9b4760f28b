// The reviewer's answer on the photo that is on screen: its draft, its questions, and saving it.

import { $, complain, keyButton, say } from "./page.js";
import { place, reader } from "./place.js";
import { call } from "./server.js";
import { capital, eyeName, patientName, verdict } from "./words.js";

export const GRADES = { 0: 0, 1: 1, 2: 2, 3: 3, 4: 4, u: null };
export const ACTIONS = {
  g: { action: "refer", urgent: true },
  f: { action: "refer", urgent: false },
  t: { action: "retake", urgent: false },
  n: { action: "routine", urgent: false },
};
// The second half of a double click or a bounced key comes sooner than these, in milliseconds.
const SINCE_DRAWN = 250;
const SINCE_SAVED = 600;
const NEEDS_ACTION = 428;

// Returns false, and asks for it, if the reviewer has given no name.
export function hasName() {
  if (place.reviewer) return true;
  say("Enter your name first, then press Enter");
  $("reviewer").focus();
  return false;
}

export class Grading {
  #viewer;
  #onSaved;
  #photo = null;
  #drawnAt = null;
  #savedAt = -Infinity;
  #isSaving = false;
  #timer;
  // `grade` and `question` are set while a question is open; `oedema` once the reviewer has touched it.
  #draft = {};

  constructor(viewer, onSaved) {
    [this.#viewer, this.#onSaved] = [viewer, onSaved];
  }

  // Call this whenever the screen changes. A draft belongs to one photo.
  follow() {
    const { photo, pane } = this.#viewer;
    if (photo?.id !== this.#photo?.id) [this.#draft, this.#drawnAt] = [{}, null];
    this.#photo = photo;
    this.#drawnAt = pane?.isDrawn ? (this.#drawnAt ?? performance.now()) : null;
    this.#draw();
  }

  grade(grade) {
    if (this.#mayAnswer()) this.#save({ grade, oedema: this.#oedema, ...ACTIONS[this.#draft.action] });
  }

  confirmModel() {
    if (!this.#mayAnswer()) return;
    const { model, opinions } = this.#photo;
    if (!model) return say("The model is masked: give your own grade");
    const { grade, oedema, action, urgent } = model;
    const answer = { grade, oedema, action, urgent };
    const other = opinions.find((review) => verdict(review) !== verdict(model));
    if (!other) return this.#save(answer);
    const question = `${other.reviewer} gave ${verdict(other)}. Confirm the model's all the same?`;
    this.#change({ question, answer }, {});
  }

  agree() {
    if (this.#draft.answer && this.#mayAnswer()) this.#save(this.#draft.answer);
  }

  chooseAction(key) {
    if (!this.#mayAnswer()) return;
    const { grade, action } = this.#draft;
    this.#change({ action: key === action && grade === undefined ? undefined : key });
    if (grade !== undefined) this.grade(grade);
  }

  toggleOedema() {
    if (this.#mayAnswer()) this.#change({ oedema: !this.#oedema });
  }

  cancel() {
    this.#change({}, {});
  }

  // It starts as it stands. A reviewer who chooses Routine has overruled the suspicion.
  get #oedema() {
    const standing = this.#photo?.mine ?? this.#photo?.final;
    return this.#draft.oedema ?? (this.#draft.action !== "n" && Boolean(standing?.oedema));
  }

  get #arbitrates() {
    return place.list === "disputed" && !place.search && Boolean(this.#photo?.disputed);
  }

  // Milliseconds until an answer is taken.
  get #wait() {
    return Math.max(this.#drawnAt + SINCE_DRAWN, this.#savedAt + SINCE_SAVED) - performance.now();
  }

  #mayAnswer() {
    if (!this.#photo || this.#isSaving || !hasName()) return false;
    if (this.#drawnAt === null) say("Not saved: there is no picture on screen");
    else if (this.#wait > 0) say("That came as the photo changed, so it did not count for this one");
    else return true;
    return false;
  }

  async #save(answer) {
    const [photo, { visit }] = [this.#photo, this.#viewer];
    const whose = `${patientName(visit)}, ${eyeName(photo.eye).toLowerCase()}`;
    const review = { ...answer, ...reader(), arbitrates: this.#arbitrates, last_seen: photo.last_review };
    this.#isSaving = true;
    say(`Saving ${whose}…`);
    this.#draw();
    try {
      const saved = await call("POST", `photos/${photo.id}/reviews`, review);
      this.#savedAt = performance.now();
      say(`Saved ${whose}: ${verdict(saved)}`);
      if (this.#photo?.id === photo.id) this.#draft = {};
      await this.#onSaved(photo);
    } catch (error) {
      say("");
      if (error.status === NEEDS_ACTION && this.#photo?.id === photo.id) {
        this.#change({ grade: answer.grade, answer: undefined, question: capital(error.message) });
      } else complain(`The review of ${whose} was not saved: ${error.message}`);
    } finally {
      this.#isSaving = false;
      this.#draw();
    }
  }

  #change(change, from = this.#draft) {
    this.#draft = { ...from, ...change };
    this.#draw();
    if (change.question) $("question").scrollIntoView({ block: "center" });
  }

  #draw() {
    const { grade, action, question, answer } = this.#draft;
    const chosen = grade === undefined ? this.#photo?.mine?.grade : grade;
    for (const [key, value] of Object.entries(GRADES)) keyButton(key).ariaPressed = value === chosen;
    for (const key in ACTIONS) keyButton(key).ariaPressed = key === action;
    keyButton("m").ariaPressed = this.#oedema;
    keyButton("Enter").disabled = !this.#photo?.model;
    keyButton("y").hidden = !answer;
    $("your-review").textContent = this.#arbitrates ? "Your arbitration: it settles the photo" : "Your review";
    $("choices").disabled = this.#drawnAt === null || this.#isSaving;
    $("choices").dataset.ready = !$("choices").disabled && this.#wait <= 0;
    clearTimeout(this.#timer);
    if (this.#wait > 0) this.#timer = setTimeout(() => this.#draw(), this.#wait + 1);
    $("choices").classList.toggle("needs-action", grade !== undefined);
    $("question").hidden = !question;
    $("question").querySelector("p").textContent = question ?? "";
  }
}
