#include "worker/demo/pbkdf2.h"

#include <string.h>

constexpr int BLOCK_WORDS = 16;
constexpr int BLOCK_BYTES = 64;
constexpr int ROUND_COUNT = 64;

/* From FIPS 180-4. */
static const uint32_t initial_hash[PBKDF2_WORDS] = { 0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a,
                                                     0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19 };
static const uint32_t round_constants[ROUND_COUNT] = {
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2,
};

static uint32_t rotate_right(uint32_t word, int bits)
{
    return word >> bits | word << (32 - bits);
}

static void compress_block(const uint32_t *input, const uint32_t *block, uint32_t *output)
{
    uint32_t w[ROUND_COUNT], v[PBKDF2_WORDS];
    memcpy(w, block, BLOCK_BYTES);
    for (int i = BLOCK_WORDS; i < ROUND_COUNT; i++)
        w[i] = w[i - 16] + (rotate_right(w[i - 15], 7) ^ rotate_right(w[i - 15], 18) ^ w[i - 15] >> 3) +
               w[i - 7] + (rotate_right(w[i - 2], 17) ^ rotate_right(w[i - 2], 19) ^ w[i - 2] >> 10);
    memcpy(v, input, sizeof v);
    for (int i = 0; i < ROUND_COUNT; i++) {
        uint32_t first = v[7] + (rotate_right(v[4], 6) ^ rotate_right(v[4], 11) ^ rotate_right(v[4], 25)) +
                         ((v[4] & v[5]) ^ (~v[4] & v[6])) + round_constants[i] + w[i];
        uint32_t second = (rotate_right(v[0], 2) ^ rotate_right(v[0], 13) ^ rotate_right(v[0], 22)) +
                          ((v[0] & v[1]) ^ (v[0] & v[2]) ^ (v[1] & v[2]));
        memcpy(v, (uint32_t[]){ first + second, v[0], v[1], v[2], v[3] + first, v[4], v[5], v[6] }, sizeof v);
    }
    for (int i = 0; i < PBKDF2_WORDS; i++)
        output[i] = input[i] + v[i];
}

static void xor_byte(uint32_t *block, size_t offset, unsigned char byte)
{
    block[offset / 4] ^= (uint32_t)byte << (24 - offset % 4 * 8);
}

/* Computes into `output` the hash of a padded key, whose state is `input`, followed by the first `size`
 * bytes of `block`. */
static void finish_hash(const uint32_t *input, uint32_t *block, size_t size, uint32_t *output)
{
    xor_byte(block, size, 0x80);
    block[BLOCK_WORDS - 1] = (BLOCK_BYTES + size) * 8;
    compress_block(input, block, output);
}

static void hash_key(const char *password, unsigned char pad, uint32_t *output)
{
    uint32_t block[BLOCK_WORDS];
    memset(block, pad, sizeof block);
    for (size_t i = 0; password[i]; i++)
        xor_byte(block, i, password[i]);
    compress_block(initial_hash, block, output);
}

static void add_hmac(struct pbkdf2 *state, uint32_t *block, size_t size)
{
    uint32_t inner[BLOCK_WORDS] = {};
    finish_hash(state->inner, block, size, inner);
    finish_hash(state->outer, inner, sizeof state->last, state->last);
    for (int i = 0; i < PBKDF2_WORDS; i++)
        state->key[i] ^= state->last[i];
}

void pbkdf2_begin(struct pbkdf2 *state, const char *password, const char *salt)
{
    *state = (struct pbkdf2){};
    hash_key(password, 0x36, state->inner);
    hash_key(password, 0x5c, state->outer);
    uint32_t block[BLOCK_WORDS] = {};
    for (size_t i = 0; salt[i]; i++)
        xor_byte(block, i, salt[i]);
    xor_byte(block, strlen(salt) + 3, 1); /* The block's number, in four bytes. */
    add_hmac(state, block, strlen(salt) + 4);
}

void pbkdf2_iterate(struct pbkdf2 *state)
{
    uint32_t block[BLOCK_WORDS] = {};
    memcpy(block, state->last, sizeof state->last);
    add_hmac(state, block, sizeof state->last);
}
