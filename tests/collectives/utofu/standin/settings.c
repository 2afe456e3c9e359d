/* The settings, which a process reads from its environment at its first call.
 *
 * UTOFU_STANDIN_...     Default  Meaning
 * DIR                            The folder in which processes meet
 * SEED                  0        Of delays, shuffles and STADDs
 * TNIS                  6        From 0 to 6
 * VCQS                  8        For each TNI, from 0 to 72
 * STADDS                256      For each VCQ, from 0
 * TOQ                   4        Puts that a VCQ takes before its TCQ must be polled
 * MRQ                   2048     Unpolled notices that a VCQ survives
 * UNREQUESTED_NOTICES   0        1: every put that arrives here raises a remote notice
 * DEAD                  error    What a put to a dead process or a freed VCQ gives: `error` for
 *                                MRQ_PEER in a later poll, or `silent`
 * FAULT                          `corrupt` flips a bit in each put that this process sends, and
 *                                `drop` loses them all; `version` and `caps` report other values
 * REPORT                0        1: see report.c
 *
 * As on Fugaku, no VCQ can be EXCLUSIVE unless UTOFU_NUM_EXCLUSIVE_CQS allows it. */
#include "standin.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>

struct standin_settings standin_settings;

static uint64_t number(const char *name, uint64_t fallback, uint64_t least, uint64_t most) {
    const char *text = getenv(name);
    if (!text || !*text) return fallback;
    char *end;
    errno = 0;
    const uint64_t value = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end || errno || value < least || value > most)
        standin_abort("%s cannot be '%s'", name, text);
    return value;
}

/* The index of the chosen word, the first being the default. */
static unsigned choice(const char *name, const char *const words[]) {
    const char *text = getenv(name);
    if (!text || !*text) return 0;
    for (unsigned i = 0; words[i]; i++)
        if (!strcmp(text, words[i])) return i;
    standin_abort("%s cannot be '%s'", name, text);
}

void standin_read_settings(void) {
    static const char *const deaths[] = {"error", "silent", NULL};
    static const char *const faults[] = {"none", "corrupt", "drop", "version", "caps", NULL};
    standin_settings = (struct standin_settings){
        .seed = number("UTOFU_STANDIN_SEED", 0, 0, UINT64_MAX),
        .tnis = number("UTOFU_STANDIN_TNIS", MAX_TNIS, 0, MAX_TNIS),
        .vcqs = number("UTOFU_STANDIN_VCQS", 8, 0, MAX_VCQS_PER_TNI),
        .exclusive_cqs = number("UTOFU_NUM_EXCLUSIVE_CQS", 0, 0, 9),
        .stadds = number("UTOFU_STANDIN_STADDS", 256, 0, 1 << 16),
        .toq_depth = number("UTOFU_STANDIN_TOQ", 4, 1, 1 << 16),
        .mrq_depth = number("UTOFU_STANDIN_MRQ", 2048, 1, 1 << 21),
        .unrequested_notices = number("UTOFU_STANDIN_UNREQUESTED_NOTICES", 0, 0, 1),
        .silent_dead = choice("UTOFU_STANDIN_DEAD", deaths),
        .report = number("UTOFU_STANDIN_REPORT", 0, 0, 1),
        .fault = choice("UTOFU_STANDIN_FAULT", faults),
    };
    const char *folder = getenv("UTOFU_STANDIN_DIR");
    snprintf(standin_settings.folder, sizeof standin_settings.folder, "%s", folder ? folder : "");
}
