/* PBKDF2-HMAC-SHA-256 with one block of output: a realistic CPU load that needs no crypto library. Do not
 * use it to store passwords. */
#pragma once

#include <stdint.h>

constexpr int PBKDF2_MAX_TEXT = 48;
constexpr int PBKDF2_WORDS = 8;

struct pbkdf2 {
    uint32_t inner[PBKDF2_WORDS], outer[PBKDF2_WORDS]; /* the hash's states after the padded key */
    uint32_t last[PBKDF2_WORDS], key[PBKDF2_WORDS];
};

/* Runs the first iteration. `password` and `salt` are at most PBKDF2_MAX_TEXT bytes long. */
void pbkdf2_begin(struct pbkdf2 *state, const char *password, const char *salt);
void pbkdf2_iterate(struct pbkdf2 *state);
