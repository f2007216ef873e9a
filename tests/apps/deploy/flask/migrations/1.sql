CREATE TABLE visits (path TEXT);
