/* Seeded, nested datatypes, checked against Open MPI's own MPI_Pack and MPI_Unpack. */
#include <malloc.h>

#include "check.h"

enum { TYPES = 600, ROOM = 4 << 20 };
static int source[ROOM / 4], wanted[ROOM / 4], got[ROOM / 4], other;
static char packed[ROOM], sent[ROOM];
static unsigned long long state = 1;

static int draw(int below) {
    state = state * 6364136223846793005ULL + 1442695040888963407ULL;
    return (state >> 33) % below;
}

/* No two bytes of the result overlap, so it can be received into. */
static MPI_Datatype random_type(int depth) {
    /* None is wider than a double: 5.0's MPI_Pack skips a long double's padding, and misplaces complex ones. */
    MPI_Datatype leaves[] = {MPI_CHAR, MPI_INT, MPI_DOUBLE, MPI_SHORT_INT, MPI_DOUBLE_INT, MPI_SHORT};
    MPI_Datatype type, inner[2];
    if (depth == 0) return MPI_Type_dup(leaves[draw(6)], &type), type;

    MPI_Aint lower[2], extent[2];
    for (int i = 0; i < 2; i++) {
        inner[i] = random_type(i ? draw(depth) : depth - 1);
        MPI_Type_get_extent(inner[i], &lower[i], &extent[i]);
    }
    int count = 1 + draw(7), length = 1 + draw(3), stride = length + draw(3), lengths[8], offsets[8];
    for (int i = 0, at = draw(5) - 2; i < count; i++) {
        lengths[count - 1 - i] = draw(3) + !i;
        offsets[count - 1 - i] = at;
        at += lengths[count - 1 - i] + draw(3);
    }
    MPI_Aint fields[] = {16 - lower[0], 16 + extent[0] + 16 * draw(2) - lower[1]};
    int sizes[] = {count + 1, stride}, part[] = {count, length}, corner[] = {draw(2), stride - length};
    switch (draw(7)) {
    case 0: MPI_Type_contiguous(count, inner[0], &type); break;
    case 1: MPI_Type_vector(count, length, stride, inner[0], &type); break;
    case 2: MPI_Type_vector(count, length, -stride - 1, inner[0], &type); break;
    case 3: MPI_Type_indexed(count, lengths, offsets, inner[0], &type); break;
    case 4: MPI_Type_create_struct(2, (int[]){1, length}, fields, inner, &type); break;
    case 5: MPI_Type_create_subarray(2, sizes, part, corner, MPI_ORDER_C, inner[0], &type); break;
    default: MPI_Type_create_resized(inner[0], lower[0] - 8, extent[0] + 24, &type);
    }
    MPI_Type_free(&inner[0]);
    MPI_Type_free(&inner[1]);

    /* Bounds that were set inside can leave data outside the extent. */
    MPI_Type_get_true_extent(type, &lower[0], &extent[0]);
    MPI_Type_create_resized(inner[0] = type, lower[0], extent[0] + 8 * draw(2), &type);
    MPI_Type_free(&inner[0]);
    return type;
}

static void compare(MPI_Datatype type) {
    MPI_Aint lower, extent;
    MPI_Request send;
    MPI_Status status;
    MPI_Type_get_extent(type, &lower, &extent);
    int most = ROOM / 2 / extent, count = draw(4) ? draw(3) : draw(most + 1), len = 0, at = 0;
    if (count > most) return;
    size_t span = count * extent + 64;
    char *from = (char *)source + 32 - lower;
    MPI_Pack(from, count, type, packed, ROOM, &len, WORLD);

    /* cm prepares its convertors differently for each of these. */
    for (int way = 0; way < 3; way++) {
        MPI_Request receive;
        MPI_Irecv(sent, ROOM, MPI_BYTE, other, 0, WORLD, &receive);
        if (way == 0) MPI_Send(from, count, type, other, 0, WORLD);
        if (way == 1) MPI_Isend(from, count, type, other, 0, WORLD, &send);
        if (way == 2) MPI_Send_init(from, count, type, other, 0, WORLD, &send), MPI_Start(&send);
        if (way > 0) MPI_Wait(&send, MPI_STATUS_IGNORE);
        if (way == 2) MPI_Request_free(&send);
        MPI_Wait(&receive, &status);
        CHECK(count_of(&status, MPI_BYTE) == len && !memcmp(sent, packed, len));
    }

    memset(wanted, 0x55, span);
    memset(got, 0x55, span);
    MPI_Unpack(packed, len, &at, (char *)wanted + 32 - lower, count, type, WORLD);
    MPI_Sendrecv(packed, len, MPI_BYTE, other, 1, (char *)got + 32 - lower, count, type, other, 1, WORLD, &status);
    CHECK(!memcmp(wanted, got, span));
}

static void absolute_addresses(void) {
    int number = rank;
    double real = rank + 0.5;
    MPI_Aint where[2];
    MPI_Datatype type;
    MPI_Get_address(&number, &where[0]);
    MPI_Get_address(&real, &where[1]);
    MPI_Type_create_struct(2, (int[]){1, 1}, where, (MPI_Datatype[]){MPI_INT, MPI_DOUBLE}, &type);
    MPI_Type_commit(&type);
    MPI_Sendrecv_replace(MPI_BOTTOM, 1, type, other, 2, other, 2, WORLD, MPI_STATUS_IGNORE);
    CHECK(*(volatile int *)&number == other && *(volatile double *)&real == other + 0.5);
    MPI_Type_free(&type);
}

static void send_with_new_types(int types) {
    for (int i = 0; i < types; i++) {
        MPI_Datatype type;
        MPI_Request send;
        MPI_Type_vector(2, 1, 2 + i % 7, MPI_INT, &type);
        MPI_Type_commit(&type);
        MPI_Isend(source, 1, type, rank, 3, WORLD, &send);
        MPI_Type_free(&type);
        MPI_Recv(got, 2, MPI_INT, rank, 3, WORLD, MPI_STATUS_IGNORE);
        MPI_Wait(&send, MPI_STATUS_IGNORE);
        CHECK(got[0] == source[0] && got[1] == source[2 + i % 7]);
    }
}

static void freed_types_leave_nothing_behind(void) {
    send_with_new_types(20000);
    size_t before = mallinfo2().uordblks;
    send_with_new_types(100000);
    CHECK(mallinfo2().uordblks < before + (4 << 20));
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    other = rank ^ 1;
    fill(source, ROOM / 4, 0);
    for (int i = 0; i < TYPES; i++) {
        MPI_Datatype type = random_type(draw(5));
        MPI_Type_commit(&type);
        compare(type);
        MPI_Type_free(&type);
    }
    absolute_addresses();
    freed_types_leave_nothing_behind();
    return finish();
}
