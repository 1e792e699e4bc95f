#include "check.h"

static const char LETTERS[] = "abcdefghijklmnopqrstuvwx";

/* The layout is freed while its receive is in flight. */
static void picks(mw_layout layout, size_t count, const char *expected) {
    char packed[sizeof LETTERS] = "", placed[sizeof LETTERS] = "", unpacked[sizeof LETTERS] = "";
    const size_t len = strlen(expected);
    mw_request request;
    OK(mw_pack(job, LETTERS, count, layout, 0, packed, 1));
    OK(mw_pack(job, LETTERS, count, layout, 1, packed + 1, len - 1));
    REQUIRE(!strcmp(packed, expected));
    FAILS(ARGUMENT, "pass the end", mw_pack(job, LETTERS, count, layout, 1, packed, len));
    OK(mw_unpack(job, unpacked, count, layout, 0, packed, len));

    OK(mw_irecv(job, previous, 0, 0, placed, count, layout, &request));
    OK(mw_send(job, next, 0, LETTERS, count, layout, MW_STANDARD));
    OK(mw_layout_free(job, &layout));
    OK(mw_wait(job, &request, NULL));
    for (size_t at = 0; LETTERS[at]; at++)
        REQUIRE(placed[at] == (strchr(expected, LETTERS[at]) ? LETTERS[at] : 0) && unpacked[at] == placed[at]);
}

static void each_constructor_picks_its_bytes(void) {
    mw_layout pair, made;
    OK(mw_layout_contiguous(job, 2, MW_BYTES, &pair));
    OK(mw_layout_vector(job, 2, 1, 3, pair, &made));
    picks(made, 2, "abghijop");
    OK(mw_layout_byte_vector(job, 2, 1, 3, pair, &made));
    picks(made, 1, "abde");
    OK(mw_layout_indexed(job, 2, (mw_block[]){{1, 4}, {2, 0}}, pair, &made));
    picks(made, 1, "ijabcd");
    OK(mw_layout_struct(job, 2, (mw_field[]){{1, 7, pair}, {3, 1, MW_BYTES}}, &made));
    picks(made, 1, "hibcd");
    const size_t sizes[] = {4, 6}, subsizes[] = {2, 2}, starts[] = {1, 2};
    OK(mw_layout_subarray(job, 2, sizes, subsizes, starts, MW_ROW_MAJOR, MW_BYTES, &made));
    picks(made, 1, "ijop");
    OK(mw_layout_subarray(job, 2, sizes, subsizes, starts, MW_COLUMN_MAJOR, MW_BYTES, &made));
    picks(made, 1, "jkno");

    size_t packed;
    ptrdiff_t lower_bound, extent;
    OK(mw_layout_resized(job, -1, 5, pair, &made));
    OK(mw_layout_measure(job, made, &packed, &lower_bound, &extent));
    REQUIRE(packed == 2 && lower_bound == -1 && extent == 5);
    picks(made, 3, "abfgkl");
}

static void impossible_layouts_are_refused(void) {
    mw_layout made, bytes = MW_BYTES;
    const size_t four = 4, three = 3;
    FAILS(ARGUMENT, "overflows", mw_layout_contiguous(job, SIZE_MAX, MW_BYTES, &made));
    FAILS(ARGUMENT, "do not fit", mw_layout_subarray(job, 1, &four, &three, &three, MW_ROW_MAJOR, MW_BYTES, &made));
    FAILS(ARGUMENT, "mw_order", mw_layout_subarray(job, 1, &four, &three, &three, 2, MW_BYTES, &made));
    FAILS(ARGUMENT, "`blocks` is NULL", mw_layout_indexed(job, 1, NULL, MW_BYTES, &made));
    FAILS(HANDLE, "layout is MW_NULL", mw_layout_struct(job, 1, &(mw_field){1, 0, MW_NULL}, &made));
    FAILS(ARGUMENT, "MW_BYTES", mw_layout_free(job, &bytes));
    OK(mw_layout_contiguous(job, 8, MW_BYTES, &made));
    FAILS(ARGUMENT, "more than memory", mw_send(job, next, 0, LETTERS, SIZE_MAX / 4, made, MW_STANDARD));
    FAILS(ARGUMENT, "`data` is NULL", mw_send(job, next, 0, NULL, 1, made, MW_STANDARD));
}

CASES(each_constructor_picks_its_bytes, impossible_layouts_are_refused)
