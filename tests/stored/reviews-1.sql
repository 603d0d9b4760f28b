BEGIN TRANSACTION;
CREATE TABLE batches (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL,
    created TEXT NOT NULL,
    -- Set first, so that a deletion that is cut short ends at the next start.
    deleted INTEGER NOT NULL DEFAULT 0
);
INSERT INTO "batches" VALUES(1,'Monday','2027-01-02T16:24:16+00:00',0);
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
INSERT INTO "photos" VALUES(1,1,'38a07f36f27f095e818aea7b96d34202c05176d30253c66733f2e00379e9e0e6','10_left.jpg','routine',0,2.70436925211052503481e-03,'{"file": "10_left.jpg", "patient": "10", "eye": "left", "status": "graded", "action": "routine", "grade": 0, "label": "No DR", "p0": 0.9633, "p1": 0.034, "p2": 0.0027, "p3": 0.0, "p4": 0.0, "p_refer": 0.0027, "refer": false, "quality": 0.9817, "reason": null, "model": "built-in-83ab7c9d"}',X'89504E470D0A1A0A0000000D494844520000000A0000000A08060000008D32CFBD0000007F49444154789C8DCEC18AC2301885D1932669550457BEE6BCFBC080DAE68FAEAC2328F45BDDC559DCE4E74E568486D71E64D56831EB6230DAAD08EBEE4268F68E48C5ECEA5BCDA2F99595E12BFA5F68DB6092B6C1ACBEC393F347D8C50B66C5E26672F80C8BFA3CECE24F17AA6945C50883102BBEEB9A59925493AC6866780005932D9286190B200000000049454E44AE426082',0.998);
CREATE TABLE reviews (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    photo INTEGER NOT NULL REFERENCES photos ON DELETE CASCADE,
    -- NULL for ungradable.
    grade INTEGER,
    action TEXT NOT NULL,
    reviewer TEXT NOT NULL,
    time TEXT NOT NULL
);
INSERT INTO "reviews" VALUES(1,1,1,'routine','Grader 1','2027-01-02T16:24:17+00:00');
INSERT INTO "reviews" VALUES(2,1,3,'refer','Grader 2','2027-01-02T16:24:17+00:00');
CREATE INDEX reviews_by_photo ON reviews (photo, id);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('batches',1);
INSERT INTO "sqlite_sequence" VALUES('photos',1);
INSERT INTO "sqlite_sequence" VALUES('reviews',2);
COMMIT;
PRAGMA user_version = 1;
