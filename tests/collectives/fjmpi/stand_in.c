/* Four nodes in a one-axis job. Its ring runs through Z and A, in an order we would not guess. */
#include <mpi.h>
#include <stdlib.h>

#include "mpi-ext.h"

static const int x_of_rank[] = {2, 0, 3, 1}, z_of_x[] = {1, 1, 0, 0}, a_of_x[] = {0, 1, 1, 0};

int FJMPI_Topology_get_dimension(int *size)
{
    *size = 1;
    return getenv("STAND_IN_FAILS") ? 0 : FJMPI_SUCCESS;
}

int FJMPI_Topology_get_shape(int *x, int *y, int *z)
{
    *x = 4;
    *y = *z = 0;
    return FJMPI_SUCCESS;
}

int FJMPI_Topology_get_coords(MPI_Comm comm, int rank, int view, int maxdims, int coords[])
{
    int x = x_of_rank[rank % 4];
    if (comm != MPI_COMM_WORLD || maxdims != (view == FJMPI_LOGICAL ? 1 : 6))
        return 0;
    if (view == FJMPI_LOGICAL) {
        coords[0] = x;
    } else if (view == FJMPI_TOFU_REL) {
        for (int axis = 0; axis < 6; axis++)
            coords[axis] = axis == 2 ? z_of_x[x] : axis == 3 ? a_of_x[x] : 0;
    } else {
        return 0;
    }
    return FJMPI_SUCCESS;
}
