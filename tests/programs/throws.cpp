// Catches an exception of its own between two barriers. With -DHANDLER it is thrown by a handler of
// MPI's errors, and so through the call that failed.
#include <mpi.h>
#include <stdexcept>

static void fail(MPI_Comm *, int *, ...) { throw std::runtime_error("MPI"); }

int main() {
    MPI_Init(nullptr, nullptr);
    MPI_Barrier(MPI_COMM_WORLD);
    try {
#ifdef HANDLER
        MPI_Errhandler handler;
        MPI_Comm_create_errhandler(fail, &handler);
        MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
        MPI_Send(nullptr, 0, MPI_INT, 99, 0, MPI_COMM_WORLD);
#else
        fail(nullptr, nullptr);
#endif
        return 1;
    } catch (const std::runtime_error &) {
    }
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
