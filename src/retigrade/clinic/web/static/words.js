// How findings, actions and visits are put into words.

import { element } from "./page.js";

const GRADE_LABELS = document.body.dataset.gradeLabels.split("|");

export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export const percent = (share) => (share === null ? "–" : `${Math.round(100 * share)}%`);

export const counted = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

export const when = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

export const eyeName = (eye) => (eye ? `${capital(eye)} eye` : "Eye not known");

export const gradeName = (grade) => (grade === null ? "Ungradable" : `${grade} · ${GRADE_LABELS[grade]}`);

export const finding = ({ grade, oedema }) => gradeName(grade) + (oedema ? ", oedema" : "");

export const verdict = (answer) => `${finding(answer)}, ${answer.urgent ? "refer urgently" : answer.action}`;

// Of a review, a photo or a visit. A photo with no patient needs no retake until it has one.
export function actionBadge({ action, urgent, patient }) {
  if (!action) return element("span", "soft", "Masked");
  if (urgent) return element("span", "urgent-mark", "▲ Urgent");
  if (patient === null && action === "retake") return element("span", "soft", "No patient");
  return element("span", `action ${action}`, capital(action));
}

export function patientName({ patient, patient_name, files }) {
  return patient === null ? files.split("/").at(-1) : [patient, patient_name].filter(Boolean).join(" · ");
}

export function reviewState({ review, reviewers }) {
  const names = reviewers.join(", ");
  const states = { reviewed: `Reviewed by ${names}`, partly_reviewed: `Partly reviewed by ${names}` };
  return { ...states, unreviewed: "Not reviewed", disputed: "Graders disagree" }[review] ?? "";
}
