/* Maps file name extensions to media types. */
#pragma once

/* Returns the value of Content-Type for the file `path`. */
const char *get_media_type(const char *path);
