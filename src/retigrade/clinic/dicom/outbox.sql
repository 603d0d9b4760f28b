BEGIN;
-- How far the store's changes have been followed.
CREATE TABLE feed (revision INTEGER NOT NULL);
INSERT INTO feed VALUES (0);

CREATE TABLE visits (
    id INTEGER PRIMARY KEY,  -- the store's
    changed REAL NOT NULL,
    due REAL,                -- when to see whether it needs a report; NULL if it has been seen to
    held TEXT,               -- the patient's id, while it is only a guess
    error TEXT,
    latest TEXT              -- its latest report's patient, study and UIDs, as JSON
);
CREATE INDEX visits_due ON visits (due) WHERE due IS NOT NULL;
CREATE INDEX visits_held ON visits (id) WHERE held IS NOT NULL;

-- Written, and not yet acknowledged by the archive.
CREATE TABLE reports (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    visit INTEGER NOT NULL,
    patient TEXT NOT NULL,
    day TEXT,
    verified INTEGER NOT NULL,
    written TEXT NOT NULL,
    attempts INTEGER NOT NULL DEFAULT 0,
    retry REAL NOT NULL DEFAULT 0,
    error TEXT,
    file BLOB NOT NULL
);
CREATE INDEX reports_visit ON reports (visit);
PRAGMA user_version = 1;
COMMIT;
