/* Decides which requests the dashboard accepts: the token, and the Host and Origin headers. */
#pragma once

#include "common/error.h"

constexpr size_t MIN_TOKEN_LENGTH = 16;
constexpr size_t MAX_TOKEN_LENGTH = 128;

struct access_policy {
    char token[MAX_TOKEN_LENGTH + 1];
    const char *allowed_hosts; /* separated by commas; may be nullptr */
    bool is_loopback_only;     /* the server is bound to a loopback address */
    bool is_read_only;
};

/* Sets policy->token from the file `token_path`, which is created if it is missing; or to a random value if
 * `token_path` is nullptr. */
[[nodiscard]] int access_init_token(struct access_policy *policy, const char *token_path, struct error *err);

/* Each takes the value of a request header, or nullptr if it is absent. */
bool access_is_host_allowed(const struct access_policy *policy, const char *host);
bool access_is_origin_allowed(const char *origin, const char *host);
bool access_is_authorized(const struct access_policy *policy, const char *authorization);
