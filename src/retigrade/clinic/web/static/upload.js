// Picked or dropped files -> a batch for each folder. One file a request, so that a bad one fails alone.

import { $, complain, pause, say, trying } from "./page.js";
import { LONG_PATIENCE, call, withQuery } from "./server.js";
import { counted } from "./words.js";

const { maxFileBytes, outputMarker } = document.body.dataset;
const AT_ONCE = 3;
// No answer, or a full queue: the same file is sent again.
const WORTH_WAITING = [0, 408, 503];
// The file's own fault. Anything else would befall every file after it too.
const FAILS_ALONE = [400, 409, 413];

let isStopped = false;

// `currentVisit` gives the visit that "Add a photo" adds to.
export function acceptUploads(currentVisit) {
  let turn = Promise.resolve();
  const enqueue = (files, visit = null) => {
    turn = turn.then(trying("add the photos", async () => uploadAll(await files, visit)));
  };
  for (const [button, picker] of [
    ["add-photos", "photo-picker"],
    ["add-folder", "folder-picker"],
    ["add-retake", "retake-picker"],
  ]) {
    let visit = null;
    $(button).onclick = () => {
      visit = button === "add-retake" ? currentVisit() : null;
      $(picker).click();
    };
    $(picker).onchange = () => {
      const files = [...$(picker).files].map((file) => ({ path: file.webkitRelativePath || file.name, file }));
      enqueue(files, visit);
      $(picker).value = "";
    };
  }
  document.ondragover = (event) => {
    event.preventDefault();
    document.body.classList.add("dropping");
  };
  document.ondragleave = () => document.body.classList.remove("dropping");
  document.ondrop = (event) => {
    event.preventDefault();
    document.body.classList.remove("dropping");
    enqueue(filesIn([...event.dataTransfer.items].map((item) => item.webkitGetAsEntry()).filter(Boolean)));
  };
  $("stop-upload").onclick = () => (isStopped = true);
  window.onbeforeunload = () => ($("upload").hidden ? null : "Photos are still being added.");
}

async function filesIn(entries, found = []) {
  for (const entry of entries) {
    const path = entry.fullPath.slice(1);
    try {
      if (entry.isFile) found.push({ path, file: await new Promise((...settle) => entry.file(...settle)) });
      else await filesIn(await entriesOf(entry), found);
    } catch (error) {
      complain(`${path} was not added: ${error.message}`);
    }
  }
  return found;
}

// A folder's entries come a hundred at a time.
async function entriesOf(folder) {
  const [reader, entries] = [folder.createReader(), []];
  for (;;) {
    const some = await new Promise((...settle) => reader.readEntries(...settle));
    if (!some.length) return entries;
    entries.push(...some);
  }
}

async function uploadAll(files, visit) {
  const markers = files.filter(({ file }) => file.name === outputMarker);
  const outputs = markers.map(({ path }) => path.slice(0, -outputMarker.length)).filter(Boolean);
  const inputs = files.filter(({ path }) => !outputs.some((folder) => path.startsWith(folder)));
  const tally = { added: 0, known: 0, passedOver: files.length - inputs.length };
  Object.assign($("progress"), { max: inputs.length, value: 0 });
  $("upload").hidden = isStopped = false;
  try {
    const folders = Map.groupBy(inputs, ({ path }) => (path.includes("/") ? path.split("/")[0] : ""));
    for (const [folder, some] of folders) await uploadBatch(folder || counted(some.length, "file"), some, visit, tally);
  } finally {
    $("upload").hidden = true;
    const rest = [tally.known && `already here: ${tally.known}`, tally.passedOver && `not photos: ${tally.passedOver}`];
    say([`Added ${tally.added} of ${files.length}`, ...rest].filter(Boolean).join("; "));
  }
}

// The oldest file goes first, and alone. If the server has it, this folder was added before, and its batch goes on.
async function uploadBatch(name, files, visit, tally) {
  const waiting = files.sort((a, b) => a.file.lastModified - b.file.lastModified || (a.path < b.path ? -1 : 1));
  const target = { name: name.slice(0, 200), batch: null, visit };
  const sendWhile = async (goesOn) => {
    while (waiting.length && !isStopped && goesOn()) {
      const { path, file } = waiting.shift();
      try {
        const receipt = await send(path, file, target);
        target.batch ??= receipt?.batch ?? null;
        tally[receipt ? (receipt.is_new ? "added" : "known") : "passedOver"] += 1;
      } catch (error) {
        const isAlone = !error.status || FAILS_ALONE.includes(error.status);
        if (!isAlone) waiting.length = 0;
        if (!isStopped) complain(`${isAlone ? `${path} was not added` : `Adding ${name} stopped`}: ${error.message}`);
      }
      $("progress").value += 1;
    }
  };
  say(`Adding ${name}`);
  await sendWhile(() => target.batch === null);
  await Promise.all(Array.from({ length: AT_ONCE }, () => sendWhile(() => true)));
}

async function send(path, file, target) {
  if (file.size > maxFileBytes) throw new Error(`it is over the limit of ${maxFileBytes / 1e6} MB`);
  // Read first: to fetch, a file that has vanished looks like a server that is down.
  const form = new FormData();
  form.append("files", new Blob([await file.arrayBuffer()]), path);
  for (; ; await pause(2000)) {
    try {
      return (await call("POST", withQuery("uploads", target), form, LONG_PATIENCE))[0];
    } catch (error) {
      if (isStopped || !WORTH_WAITING.includes(error.status)) throw error;
    }
  }
}
