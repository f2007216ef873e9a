/* The assignment of client addresses to buckets, and of buckets to slots. */
#include "supervisor/dispatch/sticky.h"
#include "tests/harness/harness.h"

static void added_slot_gets_even_share_and_no_other_bucket_moves(void **)
{
    uint8_t previous_owners[STICKY_BUCKET_COUNT], owners[STICKY_BUCKET_COUNT];
    sticky_assign_buckets(1, previous_owners);
    for (int slot_count = 2; slot_count <= MAX_STICKY_WORKERS; slot_count++) {
        int bucket_counts[MAX_STICKY_WORKERS] = {};
        sticky_assign_buckets(slot_count, owners);
        for (int bucket = 0; bucket < STICKY_BUCKET_COUNT; bucket++) {
            if (owners[bucket] != previous_owners[bucket] && owners[bucket] != slot_count - 1)
                fail_msg("with %d slots, bucket %d moved to the existing slot %d", slot_count, bucket,
                         owners[bucket]);
            bucket_counts[owners[bucket]]++;
        }
        for (int slot = 0; slot < slot_count; slot++)
            if (bucket_counts[slot] < STICKY_BUCKET_COUNT / slot_count ||
                bucket_counts[slot] > STICKY_BUCKET_COUNT / slot_count + 1)
                fail_msg("with %d slots, slot %d has %d buckets", slot_count, slot, bucket_counts[slot]);
        memcpy(previous_owners, owners, sizeof previous_owners);
    }
}

static unsigned get_bucket(const char *text)
{
    struct address address;
    assert_int_equal(address_parse(text, &address, &(struct error){}), 0);
    return sticky_get_bucket(&address);
}

static void bucket_ignores_client_port_and_ipv4_mapping(void **)
{
    assert_int_equal(get_bucket("192.0.2.7:1000"), get_bucket("192.0.2.7:2000"));
    assert_int_equal(get_bucket("192.0.2.7:1000"), get_bucket("[::ffff:192.0.2.7]:1000"));
    assert_int_not_equal(get_bucket("192.0.2.7:1000"), get_bucket("192.0.2.8:1000"));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(added_slot_gets_even_share_and_no_other_bucket_moves),
        cmocka_unit_test(bucket_ignores_client_port_and_ipv4_mapping),
    };
    return RUN_TESTS(tests, argc, argv);
}
