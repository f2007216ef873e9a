/* Definitions that the primary and its control clients share. api/requests.h documents the protocol. */
#pragma once

constexpr int MAX_CONTROL_REQUEST_BYTES = 32 << 20;

/* The options of a "status" request. */
struct report_options {
    bool include_detail, include_env;
};

/* The advice of a failed reload and of `drover doctor`, for a release that is not restorable. */
#define OVERWRITTEN_RELEASE_REMEDY                                                                   \
    "Fix or revert the files, then run `drover reload`. `drover deploy` gives each release its own " \
    "directory."
