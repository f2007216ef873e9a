/* Finds what answers a request path: a file, its compressed variant, a fallback page, a listing or a
 * redirect. */
#pragma once

#include "worker/serve/options.h"
#include "worker/serve/request_headers.h"
#include "worker/src/http/file_open.h"

struct lookup {
    /* Inputs */
    const struct serve_options *options;
    struct coding_list accepted_codings;
    bool is_path_hidden; /* `path` is then not set */
    struct request_path path;

    /* Outputs. The caller releases `file` and `listing`. */
    int status;            /* 200; 301 for a directory without its trailing slash; or an error */
    struct open_file file; /* closed unless the body is a file */
    const char *media_type;
    enum content_coding coding;
    struct buffer listing;
};

/* Sets the outputs of `lookup`. Unless `may_block`, returns false if that needs the disk. */
bool lookup_run(struct lookup *lookup, bool may_block);
