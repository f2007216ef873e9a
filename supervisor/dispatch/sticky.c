#include "supervisor/dispatch/sticky.h"

#include <arpa/inet.h>
#include <string.h>

static_assert((int)STICKY_BUCKET_COUNT >= (int)MAX_STICKY_WORKERS, "every slot needs a bucket");

unsigned sticky_get_bucket(const struct address *client)
{
    uint32_t key = 0;
    if (client->any.sa_family == AF_INET)
        key = client->ipv4.sin_addr.s_addr;
    if (client->any.sa_family == AF_INET6) {
        const uint32_t *words = client->ipv6.sin6_addr.s6_addr32;
        key = IN6_IS_ADDR_V4MAPPED(&client->ipv6.sin6_addr) ? words[3]
                                                            : words[0] ^ words[1] ^ words[2] ^ words[3];
    }
    key = ntohl(key) * STICKY_MULTIPLIER;
    key = (key ^ key >> STICKY_MIX_SHIFT) * STICKY_MULTIPLIER;
    return key >> (32 - STICKY_BUCKET_BITS);
}

void sticky_assign_buckets(int slot_count, uint8_t owners[STICKY_BUCKET_COUNT])
{
    int bucket_counts[STICKY_BUCKET_COUNT] = { STICKY_BUCKET_COUNT };
    memset(owners, 0, STICKY_BUCKET_COUNT);
    for (int new_slot = 1; new_slot < MIN(slot_count, STICKY_BUCKET_COUNT); new_slot++) {
        while (bucket_counts[new_slot] < STICKY_BUCKET_COUNT / (new_slot + 1)) {
            int largest_slot = 0;
            for (int slot = 1; slot < new_slot; slot++)
                largest_slot = bucket_counts[slot] > bucket_counts[largest_slot] ? slot : largest_slot;
            *(uint8_t *)memrchr(owners, largest_slot, STICKY_BUCKET_COUNT) = (uint8_t)new_slot;
            bucket_counts[largest_slot]--;
            bucket_counts[new_slot]++;
        }
    }
}
