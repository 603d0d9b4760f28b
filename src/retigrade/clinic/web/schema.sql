BEGIN;

CREATE TABLE batches (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL,
    created TEXT NOT NULL,
    -- Set first, so that a deletion that is cut short ends at the next start.
    deleted INTEGER NOT NULL DEFAULT 0
);

CREATE TABLE photos (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    batch INTEGER NOT NULL REFERENCES batches ON DELETE CASCADE,
    -- The photo lies in photos/<batch>/<sha256>. `file` is its name as uploaded, and only ever text.
    sha256 TEXT NOT NULL,
    file TEXT NOT NULL,
    action TEXT NOT NULL,
    grade INTEGER,
    p_refer REAL,
    -- The model's row of a results file, as JSON.
    result TEXT NOT NULL,
    heat_map BLOB,
    aspect REAL,
    UNIQUE (batch, sha256, file)
);

-- Every review is kept; the latest counts.
CREATE TABLE reviews (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    photo INTEGER NOT NULL REFERENCES photos ON DELETE CASCADE,
    -- NULL for ungradable.
    grade INTEGER,
    action TEXT NOT NULL,
    reviewer TEXT NOT NULL,
    time TEXT NOT NULL
);
CREATE INDEX reviews_by_photo ON reviews (photo, id);

PRAGMA user_version = 1;

COMMIT;
