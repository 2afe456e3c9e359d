/* report-<pid>.json, written whenever the last VCQ is freed. It counts from the first call.
 *
 * puts_per_tni            Puts posted on each of six TNIs
 * busy_returns            Puts refused with BUSY
 * out_of_order            Puts written here before an earlier one from the same process
 * registrations_made      Successful calls of utofu_reg_mem
 * registrations_held      Those of them that no utofu_dereg_mem has released
 * shared_lines            Puts written here to a line that another put in flight also writes
 * unaligned_destinations  Puts written here that did not start on a line */
#include "standin.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

struct standin_counts standin_counts;

void standin_write_report(void) {
    const struct standin_counts *counts = &standin_counts;
    char path[PATH_MAX + 32];
    snprintf(path, sizeof path, "%s/report-%d.json", standin_settings.folder, (int)getpid());
    FILE *file = fopen(path, "we");
    if (!file) standin_abort("cannot write %s: %s", path, strerror(errno));
    fputs("{\"puts_per_tni\": [", file);
    for (unsigned tni = 0; tni < MAX_TNIS; tni++)
        fprintf(file, "%s%lu", tni ? ", " : "", counts->puts[tni]);
    fprintf(file,
            "], \"busy_returns\": %lu, \"out_of_order\": %lu, \"registrations_made\": %lu, "
            "\"registrations_held\": %lu, \"shared_lines\": %lu, "
            "\"unaligned_destinations\": %lu}\n",
            counts->busy_returns, counts->out_of_order, counts->registrations_made,
            counts->registrations_made - counts->registrations_released, counts->shared_lines,
            counts->unaligned_destinations);
    if (fclose(file)) standin_abort("cannot write %s: %s", path, strerror(errno));
}
