#include "supervisor/dispatch/steering_program.h"

#include <linux/filter.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>

#include "supervisor/dispatch/sticky.h"

#define IPV4(field) (SKF_NET_OFF + (int)offsetof(struct iphdr, field))
#define IPV6_WORD(field, word) (SKF_NET_OFF + (int)offsetof(struct ip6_hdr, field) + 4 * (word))
#define LOAD(size, offset) BPF_STMT(BPF_LD | (size) | BPF_ABS, (uint32_t)(offset))
#define ALU(operation, value) BPF_STMT(BPF_ALU | (operation) | BPF_K, value)
#define A_TO_X BPF_STMT(BPF_MISC | BPF_TAX, 0)
#define XOR_X BPF_STMT(BPF_ALU | BPF_XOR | BPF_X, 0)
#define SKIP(count) BPF_STMT(BPF_JMP | BPF_JA, count)
#define SKIP_UNLESS(test, value, count) BPF_JUMP(BPF_JMP | (test), value, 0, count)
#define SKIP_UNLESS_IPV4(count) \
    LOAD(BPF_B, SKF_NET_OFF), ALU(BPF_RSH, 4), SKIP_UNLESS(BPF_JEQ | BPF_K, 4, count)

#define EMIT(program, ...)                                  \
    do {                                                    \
        const struct sock_filter code_[] = { __VA_ARGS__ }; \
        buffer_append(program, code_, sizeof code_);        \
    } while (0)

/* A = the source port of a connection from the listener's own address, and otherwise 0. */
/* clang-format off */
static const struct sock_filter load_local_port[] = {
    SKIP_UNLESS_IPV4(6),
        LOAD(BPF_W, IPV4(saddr)), A_TO_X, LOAD(BPF_W, IPV4(daddr)),
        SKIP_UNLESS(BPF_JEQ | BPF_X, 0, 8),
            LOAD(BPF_H, SKF_NET_OFF + (int)sizeof(struct iphdr)),
            SKIP(7),
    LOAD(BPF_W, IPV6_WORD(ip6_src, 3)), A_TO_X, LOAD(BPF_W, IPV6_WORD(ip6_dst, 3)),
    SKIP_UNLESS(BPF_JEQ | BPF_X, 0, 2),
        LOAD(BPF_H, SKF_NET_OFF + (int)sizeof(struct ip6_hdr)),
        SKIP(1),
    BPF_STMT(BPF_LD | BPF_IMM, 0),
};

/* A = sticky_get_bucket of the source address. */
static const struct sock_filter load_bucket[] = {
    SKIP_UNLESS_IPV4(2),
        LOAD(BPF_W, IPV4(saddr)),
        SKIP(10),
    LOAD(BPF_W, IPV6_WORD(ip6_src, 0)),
    A_TO_X, LOAD(BPF_W, IPV6_WORD(ip6_src, 1)), XOR_X,
    A_TO_X, LOAD(BPF_W, IPV6_WORD(ip6_src, 2)), XOR_X,
    A_TO_X, LOAD(BPF_W, IPV6_WORD(ip6_src, 3)), XOR_X,

    ALU(BPF_MUL, STICKY_MULTIPLIER), A_TO_X, ALU(BPF_RSH, STICKY_MIX_SHIFT), XOR_X,
    ALU(BPF_MUL, STICKY_MULTIPLIER), ALU(BPF_RSH, 32 - STICKY_BUCKET_BITS),
};
/* clang-format on */

/* Emits code that returns table[A]. A run of equal or consecutive entries takes one comparison, which
 * keeps the program small. */
static void emit_lookup(struct buffer *program, const int *table, size_t count)
{
    for (size_t start = 0, end; start < count; start = end) {
        int step = start + 1 < count && table[start + 1] == table[start] + 1;
        for (end = start + 1; end < count && table[end] == table[end - 1] + step;)
            end++;
        if (end < count)
            EMIT(program, BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, (uint32_t)end, step ? 2 : 1, 0));
        if (step)
            EMIT(program, ALU(BPF_ADD, (uint32_t)table[start] - (uint32_t)start),
                 BPF_STMT(BPF_RET | BPF_A, 0));
        else
            EMIT(program, BPF_STMT(BPF_RET | BPF_K, (uint32_t)table[start]));
    }
}

static void emit_routes(struct buffer *program, const struct listener *listener)
{
    FOR_EACH_GROUP_LISTENER (peer, listener) {
        FOR_EACH (route, peer->routes) {
            if (program->length == 0)
                buffer_append(program, load_local_port, sizeof load_local_port);
            EMIT(program, SKIP_UNLESS(BPF_JEQ | BPF_K, route->source_port, 1),
                 BPF_STMT(BPF_RET | BPF_K, (uint32_t)route->socket_index));
        }
    }
}

void steering_program_build(struct buffer *program, const struct listener *listener, const int *table,
                            size_t count, bool is_sticky, struct weighted_route weighted)
{
    emit_routes(program, listener);
    if (weighted.per_mille > 0)
        EMIT(program, LOAD(BPF_W, SKF_AD_OFF + SKF_AD_RANDOM), ALU(BPF_MOD, 1000),
             BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, (uint32_t)weighted.per_mille, 1, 0),
             BPF_STMT(BPF_RET | BPF_K, (uint32_t)weighted.socket_index));
    if (is_sticky)
        buffer_append(program, load_bucket, sizeof load_bucket);
    else
        EMIT(program, LOAD(BPF_W, SKF_AD_OFF + SKF_AD_RANDOM), ALU(BPF_MOD, (uint32_t)count));
    emit_lookup(program, table, count);
}
