-- Times are ISO 8601, in UTC.

CREATE TABLE batches (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL,
    created TEXT NOT NULL,
    -- The camera or watched folder whose day this is. NULL for an upload.
    source TEXT,
    -- Set first, so that a deletion that is cut short ends at the next start.
    deleted INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX batches_by_name ON batches (name);

CREATE TABLE photos (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    batch INTEGER NOT NULL REFERENCES batches,
    -- The photo lies in photos/<batch>/<sha256>. `file` is its name as it came, and only ever text.
    sha256 TEXT NOT NULL,
    file TEXT NOT NULL,
    received TEXT NOT NULL,
    -- The patient and eye that it came as, and DICOM's name for it: these tell when it comes again.
    claim TEXT NOT NULL,
    instance_uid TEXT,
    -- JSON, as corrected.
    acquisition TEXT NOT NULL,
    set_aside INTEGER NOT NULL DEFAULT 0,
    -- The photos of one dossier are grouped into visits together. It is a patient's key, or one photo's own.
    dossier TEXT,
    -- The rest is NULL until the photo is graded. `findings` is JSON; `picture` is a digest of the pixels.
    graded TEXT,
    model TEXT,
    findings TEXT,
    picture TEXT,
    in_conflict INTEGER NOT NULL DEFAULT 0,
    visit INTEGER REFERENCES visits
);
CREATE INDEX photos_by_batch ON photos (batch, dossier);
CREATE INDEX photos_by_sha256 ON photos (sha256);
CREATE INDEX photos_by_uid ON photos (instance_uid);
CREATE INDEX photos_by_picture ON photos (picture);
CREATE INDEX photos_by_dossier ON photos (dossier);

CREATE TABLE overlays (
    photo INTEGER PRIMARY KEY REFERENCES photos ON DELETE CASCADE,
    -- JSON: where in the photo the heat map and the outlines lie. NULL where an earlier release did not keep it.
    box TEXT,
    -- JSON: an SVG path for each kind of lesion.
    outlines TEXT NOT NULL,
    heat_map BLOB
);

-- A photo leaves the queue in the transaction that records its grade.
CREATE TABLE queue (
    photo INTEGER PRIMARY KEY REFERENCES photos ON DELETE CASCADE,
    batch INTEGER NOT NULL,
    bytes INTEGER NOT NULL
);
CREATE INDEX queue_by_batch ON queue (batch, photo DESC, bytes);

-- Reviews and corrections are only ever added.
CREATE TABLE reviews (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    photo INTEGER NOT NULL REFERENCES photos ON DELETE CASCADE,
    -- NULL for ungradable.
    grade INTEGER,
    -- NULL where it was not asked.
    oedema INTEGER,
    action TEXT NOT NULL,
    urgent INTEGER NOT NULL,
    reviewer TEXT NOT NULL,
    time TEXT NOT NULL,
    masked INTEGER NOT NULL DEFAULT 0,
    arbitrates INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX reviews_by_photo ON reviews (photo, id);

CREATE TABLE corrections (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    photo INTEGER NOT NULL REFERENCES photos ON DELETE CASCADE,
    -- The visit that the photo was in, and its acquisitions as JSON.
    visit INTEGER NOT NULL REFERENCES visits,
    old TEXT NOT NULL,
    new TEXT NOT NULL,
    set_aside INTEGER NOT NULL,
    reviewer TEXT NOT NULL,
    time TEXT NOT NULL
);
CREATE INDEX corrections_by_photo ON corrections (photo);
CREATE INDEX corrections_by_visit ON corrections (visit);

-- All below follows from the tables above, and changes in the same transactions. It keeps reading quick.

-- A photo may belong to the patient of another if it points to an address that the other answers to.
CREATE TABLE addresses (
    address TEXT NOT NULL,
    answers INTEGER NOT NULL,
    photo INTEGER NOT NULL REFERENCES photos ON DELETE CASCADE,
    PRIMARY KEY (address, answers, photo)
) WITHOUT ROWID;
CREATE INDEX addresses_by_photo ON addresses (photo, answers);

-- A row outlives its photos, to tell those who follow the changes.
CREATE TABLE visits (
    id INTEGER PRIMARY KEY,
    -- open, emptied, deleted, or aside for a photo that is set aside.
    state TEXT NOT NULL,
    dossier TEXT,
    key TEXT,
    -- The same for all of one patient's visits.
    person TEXT,
    -- JSON: its line in the worklist and in the table of visits.
    summary TEXT,
    -- Of all that a report rests on. When it changes, the visit takes the next revision.
    digest TEXT,
    revision INTEGER NOT NULL DEFAULT 0,
    changed TEXT
);
CREATE INDEX visits_by_dossier ON visits (dossier);
CREATE INDEX visits_by_revision ON visits (revision);

-- A visit is in each of its lists once for each of its batches, and once for batch 0, which stands for all.
CREATE TABLE listed (
    list TEXT NOT NULL,
    batch INTEGER NOT NULL,
    urgency TEXT NOT NULL,
    visit INTEGER NOT NULL,
    newest_photo INTEGER NOT NULL,
    PRIMARY KEY (list, batch, urgency, visit)
) WITHOUT ROWID;
CREATE INDEX listed_by_arrival ON listed (list, batch, newest_photo);
CREATE INDEX listed_by_visit ON listed (visit);

CREATE TABLE list_sizes (
    batch INTEGER NOT NULL,
    list TEXT NOT NULL,
    size INTEGER NOT NULL,
    PRIMARY KEY (batch, list)
) WITHOUT ROWID;
CREATE TRIGGER count_listed AFTER INSERT ON listed BEGIN
    INSERT INTO list_sizes VALUES (new.batch, new.list, 1) ON CONFLICT (batch, list) DO UPDATE SET size = size + 1;
END;
CREATE TRIGGER count_unlisted AFTER DELETE ON listed BEGIN
    UPDATE list_sizes SET size = size - 1 WHERE batch = old.batch AND list = old.list;
END;

CREATE TABLE search_terms (
    term TEXT NOT NULL,
    visit INTEGER NOT NULL,
    PRIMARY KEY (term, visit DESC)
) WITHOUT ROWID;
CREATE INDEX search_terms_by_visit ON search_terms (visit);

PRAGMA user_version = 3;
