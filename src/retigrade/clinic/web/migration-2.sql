BEGIN;

ALTER TABLE photos ADD urgent INTEGER NOT NULL DEFAULT 0;
-- NULL where the model could not tell.
ALTER TABLE photos ADD laser_scars INTEGER;
-- JSON: an SVG path for each kind of lesion.
ALTER TABLE photos ADD outlines TEXT NOT NULL DEFAULT '{}';
ALTER TABLE reviews ADD urgent INTEGER NOT NULL DEFAULT 0;
UPDATE photos SET urgent = 1 WHERE grade >= 3;
UPDATE reviews SET urgent = 1 WHERE grade >= 3;

PRAGMA user_version = 2;

COMMIT;
