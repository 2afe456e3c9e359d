/* Which instruction sets this processor and its operating system can run. */
#include <string.h>

#include "kernels.h"

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool has_avx512_bf16(void) {
    unsigned a, b, c, d;
    return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
           __get_cpuid_count(7, 1, &a, &b, &c, &d) && a >> 5 & 1;
}

/* Linux kills a process that touches a tile register without having asked. */
static bool may_use_amx(void) {
    enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    unsigned a, b, c, d;
    return __get_cpuid_count(7, 0, &a, &b, &c, &d) && d >> 22 & 1 && d >> 24 & 1 &&
           syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
}
#endif

bool fk_cpu_supports(const char *name) {
#if defined(__x86_64__)
    __builtin_cpu_init();
    if (!strcmp(name, "avx512")) return __builtin_cpu_supports("avx512f");
    if (!strcmp(name, "avx512_bf16")) return has_avx512_bf16();
    if (!strcmp(name, "amx_bf16")) return has_avx512_bf16() && may_use_amx();
    if (!strcmp(name, "avx2"))
        return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#elif defined(__aarch64__)
#ifdef HWCAP_SVE
    /* Older C libraries have no names for the bits of AT_HWCAP2. */
    const bool sve = getauxval(AT_HWCAP) & HWCAP_SVE, bf16 = getauxval(AT_HWCAP2) >> 14 & 1;
    if (!strcmp(name, "sve") || !strcmp(name, "sve_fp16")) return sve;
    if (!strcmp(name, "sve_bf16")) return sve && bf16 && getauxval(AT_HWCAP2) >> 12 & 1;
    if (!strcmp(name, "neon_bf16")) return bf16;
#endif
    if (!strcmp(name, "neon")) return true;
#endif
    return !strcmp(name, "portable");
}
