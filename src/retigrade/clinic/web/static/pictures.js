// The last few photos, in memory only. Fetching ahead keeps grading by keyboard quick.

import { fetchFile } from "./server.js";

const KEPT = 12;
const addresses = new Map();

// Resolves to an address for an <img>.
export function pictureOf(photo) {
  const address = addresses.get(photo) ?? fetchFile(`/review/photos/${photo}/picture`).then(URL.createObjectURL);
  addresses.delete(photo);
  addresses.set(photo, address);
  address.catch(() => addresses.delete(photo));
  for (const old of [...addresses.keys()].slice(0, -KEPT)) {
    addresses.get(old).then(URL.revokeObjectURL, () => {});
    addresses.delete(old);
  }
  return address;
}

export function fetchAhead(photos) {
  for (const photo of photos.slice(0, KEPT / 3)) pictureOf(photo);
}
