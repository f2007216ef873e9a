/* The configuration of drover-serve, from its arguments and the PM2_SERVE_* variables. */
#pragma once

#include <limits.h>

#include "common/buffer.h"
#include "worker/serve/request_path.h"

struct serve_options {
    char root[PATH_MAX]; /* keeps its symlinks, which each request resolves again */
    char address[PATH_MAX];
    struct request_path homepage;
    bool is_spa, has_listings;
    struct buffer credentials; /* the Base64 token of Basic authentication; empty if there is none */
};

/* A relative directory is resolved against `base_directory`, unless that is nullptr. */
[[nodiscard]] int serve_options_parse(int argc, char **argv, const char *base_directory,
                                      struct serve_options *options, struct error *err);
