/* The least MPI program. With OTHER_BUILD, its Open MPI claims larger structures, as CUDA builds do. */
#include "check.h"

#ifdef OTHER_BUILD
#include <dlfcn.h>
#endif

int main(void) {
#ifdef OTHER_BUILD
    enum { SIZE_IN_CLASS = 7 };
    ((size_t *)dlsym(dlopen(NULL, RTLD_LAZY), "opal_convertor_t_class"))[SIZE_IN_CLASS] += 16;
#endif
    start(MPI_THREAD_SINGLE);
    return finish();
}
