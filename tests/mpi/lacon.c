/* Preloaded into ScaLAPACK 2.2.1, whose p?lacon reads its estimate before anything has set it.
 * The ranks then disagree and hang at random, on any transport. Later releases zero it too. */
#define _GNU_SOURCE
#include <dlfcn.h>

#define PARAMETERS void *n, void *v, void *iv, void *jv, void *descv, void *x, void *ix, void *jx, void *descx
#define ARGUMENTS n, v, iv, jv, descv, x, ix, jx, descx

void pdlacon_(PARAMETERS, void *signs, double *estimate, int *step) {
    if (*step == 0) *estimate = 0;
    ((__typeof__(&pdlacon_))dlsym(RTLD_NEXT, __func__))(ARGUMENTS, signs, estimate, step);
}

void pzlacon_(PARAMETERS, double *estimate, int *step) {
    if (*step == 0) *estimate = 0;
    ((__typeof__(&pzlacon_))dlsym(RTLD_NEXT, __func__))(ARGUMENTS, estimate, step);
}
