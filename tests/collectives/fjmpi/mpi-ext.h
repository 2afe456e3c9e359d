/* A stand-in for Fujitsu's header. The values are odd on purpose: nothing may depend on them. */
#define FJMPI_SUCCESS 40
#define FJMPI_TOFU_SYS 71
#define FJMPI_TOFU_REL 52
#define FJMPI_LOGICAL 93

int FJMPI_Topology_get_dimension(int *size);
int FJMPI_Topology_get_shape(int *x, int *y, int *z);
int FJMPI_Topology_get_coords(MPI_Comm comm, int rank, int view, int maxdims, int coords[]);
