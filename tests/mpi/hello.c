/* The least MPI program. With OTHER_BUILD, its Open MPI claims larger structures, as CUDA builds do. */
#include "check.h"

#ifdef OTHER_BUILD
#include <dlfcn.h>
#include "opal_config.h"
#include "opal/class/opal_object.h"
#endif

int main(void) {
#ifdef OTHER_BUILD
    ((opal_class_t *)dlsym(dlopen(NULL, RTLD_LAZY), "opal_convertor_t_class"))->cls_sizeof += 16;
#endif
    start(MPI_THREAD_SINGLE);
    return finish();
}
