// counts[k] += how often the byte k occurs in keys. A tile is 2,048 keys. Each worker counts all
// its tiles in shared memory, and adds to global memory only once, after the loop.
!shared_counts = memref<256xi32, #gpu.address_space<workgroup>>

gpu.module @kernels {
  gpu.func @histogram(%keys: memref<?xi8>, %counts: memref<256xi32>)
      workgroup(%own: !shared_counts)
      kernel attributes {known_block_size = array<i32: 256, 1, 1>} {
    %c0 = arith.constant 0 : index
    %c256 = arith.constant 256 : index
    %c2048 = arith.constant 2048 : index
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    %size = memref.dim %keys, %c0 : memref<?xi8>
    %thread = gpu.thread_id x
    %width = gpu.grid_dim x
    %height = gpu.grid_dim y

    memref.store %zero, %own[%thread] : !shared_counts
    gpu.barrier

    // Atomic additions may overlap, so `overlap_tiles` drops the barrier between tiles.
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %plane = arith.muli %z, %height : index
      %line = arith.addi %plane, %y : index
      %line_start = arith.muli %line, %width : index
      %tile = arith.addi %line_start, %x : index

      %begin = arith.muli %tile, %c2048 : index
      %limit = arith.addi %begin, %c2048 : index
      %end = arith.minui %limit, %size : index
      %first = arith.addi %begin, %thread : index
      scf.for %i = %first to %end step %c256 {
        %key8 = memref.load %keys[%i] : memref<?xi8>
        %key = arith.index_castui %key8 : i8 to index
        %before = memref.atomic_rmw addi %one, %own[%key] : (i32, !shared_counts) -> i32
      }
      "clc.yield"() : () -> ()
    }) {overlap_tiles} : () -> ()

    gpu.barrier
    %count = memref.load %own[%thread] : !shared_counts
    %before = memref.atomic_rmw addi %count, %counts[%thread] : (i32, memref<256xi32>) -> i32
    gpu.return
  }
}
