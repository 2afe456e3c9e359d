/* Asks Fujitsu MPI where the ranks are. It is compiled at the site, because the values of the
 * FJMPI constants and the type of a communicator are known only to the site's headers. */
#include <mpi.h>

#include <mpi-ext.h>

/* Fills shape[3], logical[ranks][3] and physical[ranks][6], which the caller has zeroed.
 * Returns 0, or the number of the query that failed. */
int fugaku_llm_survey(int ranks, int *shape, int *logical, int *physical)
{
    int dimensions;
    if (FJMPI_Topology_get_dimension(&dimensions) != FJMPI_SUCCESS)
        return 1;
    if (FJMPI_Topology_get_shape(shape, shape + 1, shape + 2) != FJMPI_SUCCESS)
        return 2;
    for (int rank = 0; rank < ranks; rank++) {
        if (FJMPI_Topology_get_coords(MPI_COMM_WORLD, rank, FJMPI_LOGICAL, dimensions,
                                      logical + 3 * rank) != FJMPI_SUCCESS)
            return 3;
        if (FJMPI_Topology_get_coords(MPI_COMM_WORLD, rank, FJMPI_TOFU_REL, 6,
                                      physical + 6 * rank) != FJMPI_SUCCESS)
            return 4;
    }
    return 0;
}
