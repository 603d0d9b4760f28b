// Keeps the window up to date with the store, the grading queue and the outbox.

import { $, pause, tableRow, trying } from "./page.js";
import { call } from "./server.js";
import { capital, counted, when } from "./words.js";

// Asking, unlike a held connection, leaves the browser's six connections free however many windows are open.
const INTERVAL = 1000;

// The store's state when this window was last brought up to date.
let seen = null;

// Like `trying`, for what is shown. If the server does not answer, it is asked again, and that is no new problem.
export const refreshing = (what, action) =>
  trying(what, () =>
    action().catch((error) => {
      if (error.status !== 0) throw error;
      seen = null;
    }),
  );

export async function follow(onChange) {
  for (; ; await pause(INTERVAL)) {
    try {
      const { revision, waiting, outbox } = await call("GET", "pulse");
      $("outage").hidden = true;
      $("waiting").textContent = waiting ? `${counted(waiting, "photo")} to grade` : "";
      if (outbox) showOutbox(outbox);
      const state = `${revision} ${waiting}`;
      if (state === seen) continue;
      seen = state;
      await onChange();
    } catch (error) {
      $("outage").hidden = false;
      $("outage").textContent = `${capital(error.message)}. What you see may be out of date. Trying again…`;
      seen = null;
    }
  }
}

function showOutbox({ archive, waiting, oldest, unwritten, error, held, held_patients, reports }) {
  const summary = waiting ? `${counted(waiting, "report")} to send` : "No report waits";
  const textContent = held ? `${summary}, ${held} held` : summary;
  Object.assign($("open-outbox"), { hidden: false, textContent, className: error ? "warning" : "" });
  const state = [
    `${summary}. The archive is ${archive}.`,
    oldest && `The oldest is from ${when(oldest)}.`,
    unwritten && `Still to be written, once they fall quiet: ${counted(unwritten, "visit")}.`,
    held && `Held back until you confirm the id, under Correct: ${counted(held, "visit")}.`,
    held && `Only a file's name gives their patients, the latest of whom are ${held_patients.join(", ")}.`,
    error && capital(error),
  ];
  $("outbox-state").textContent = state.filter(Boolean).join(" ");
  const rows = reports.map((report) =>
    tableRow(report.patient, report.visit, report.verified ? "Yes" : "No", report.attempts, report.error),
  );
  $("outbox-rows").replaceChildren(...rows);
}
