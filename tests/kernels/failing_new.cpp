// Preloaded, this makes one chosen C++ allocation of the kernels fail.
#include <dlfcn.h>

#include <cstdlib>
#include <cstring>
#include <new>

extern "C" {
long allocations_until_failure = 0;
}

static bool is_kernel(void* code) {
    Dl_info library;
    return dladdr(code, &library) && std::strstr(library.dli_fname, "_kernels");
}

void* operator new(std::size_t size) {
    bool counts = allocations_until_failure > 0 && is_kernel(__builtin_return_address(0));
    if (counts && --allocations_until_failure == 0) throw std::bad_alloc();
    return std::malloc(size);
}
