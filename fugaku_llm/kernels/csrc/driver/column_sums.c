#include "column_sums.h"

#include <stdlib.h>
#include <string.h>

/* Rows are summed in groups that depend on the shape alone, whatever the number of threads. */
enum { MOST_GROUPS = 48, FEWEST_GROUP_ROWS = 16 };

typedef struct {
    const column_sums *sums;
    int64_t groups;
    float *partial; /* [groups][2][width] */
} grouping;

static void visit_groups(const void *argument, worker self) {
    const grouping *job = argument;
    const column_sums *sums = job->sums;
    range groups = share(job->groups, 1, self.index, self.count);
    for (int64_t group = groups.begin; group < groups.end; group++) {
        float *partial = job->partial + group * 2 * sums->width;
        memset(partial, 0, 2 * sums->width * sizeof *partial);
        range rows = share(sums->rows, 1, group, job->groups);
        for (int64_t row = rows.begin; row < rows.end; row++) sums->visit(sums->job, row, partial);
    }
}

static void sum_groups(const void *argument, worker self) {
    const grouping *job = argument;
    const int64_t width = job->sums->width;
    range columns = share(width, LINE, self.index, self.count);
    for (int which = 0; which < 2; which++) {
        if (!job->sums->totals[which]) continue;
        const float *partial = job->partial + which * width + columns.begin;
        float *total = job->sums->totals[which] + columns.begin;
        FOR_VECTORS(columns.end - columns.begin, {
            vec sum = v_set(0);
            for (int64_t group = 0; group < job->groups; group++)
                sum = v_add(sum, load(partial + group * 2 * width + at, n));
            store(total + at, n, v_add(load(total + at, n), sum));
        });
    }
}

int sum_columns(const fk_context *context, const column_sums *sums) {
    if (!sums->rows || !sums->width) return 0;
    grouping job = {sums, min(MOST_GROUPS, ceil_div(sums->rows, FEWEST_GROUP_ROWS)), NULL};
    job.partial = malloc(job.groups * 2 * sums->width * sizeof *job.partial);
    if (!job.partial) return FK_NO_MEMORY;
    run_workers(threads_for(context, sums->rows * sums->row_floats), 0, visit_groups, &job);
    run_workers(threads_for(context, job.groups * sums->width), 0, sum_groups, &job);
    free(job.partial);
    return 0;
}
