/* The files of the web page, which are embedded in the program. */
#pragma once

#include <stddef.h>

struct asset {
    const char *path, *content_type;
    const unsigned char *data;
    size_t size;
};

/* Returns the asset with the URL path `path`, or nullptr. */
const struct asset *asset_find(const char *path);
