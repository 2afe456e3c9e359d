/* Which instruction sets this processor and its operating system can run. */
#include <string.h>

#include "kernels.h"

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

bool fk_cpu_supports(const char *name) {
#if defined(__x86_64__)
    __builtin_cpu_init();
    if (!strcmp(name, "avx512")) return __builtin_cpu_supports("avx512f");
    if (!strcmp(name, "avx2"))
        return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#elif defined(__aarch64__)
#ifdef HWCAP_SVE
    if (!strcmp(name, "sve")) return getauxval(AT_HWCAP) & HWCAP_SVE;
#endif
    if (!strcmp(name, "neon")) return true;
#endif
    return !strcmp(name, "portable");
}
