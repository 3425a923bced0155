#!/bin/sh
# launch.sh openmpi|mpich shm|tcp RANKS PROGRAM...
#
# Runs an MPI program on this machine alone, as any user, whatever its number of CPUs.
set -eu
library=$1 transport=$2 ranks=$3
shift 3

# These would look for displays and graphics cards.
export HWLOC_COMPONENTS=-gl,-opencl

case $library-$transport in
openmpi-shm) export OMPI_MCA_btl=self,vader ;;
openmpi-tcp) export OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=lo ;;
mpich-shm) export UCX_TLS=self,sm ;;
mpich-tcp) export UCX_TLS=self,tcp UCX_NET_DEVICES=lo MPIR_CVAR_NOLOCAL=1 ;;
*) exit 2 ;;
esac

if [ "$library" = mpich ]; then
    exec mpirun.mpich -launcher fork -hosts 127.0.0.1 -iface lo -n "$ranks" "$@"
fi
exec mpirun.openmpi --allow-run-as-root --oversubscribe --mca plm isolated \
    --mca oob_tcp_if_include lo --mca pml ob1,monitoring --mca osc sm,monitoring \
    --mca mca_base_component_show_load_errors 0 -n "$ranks" "$@"
