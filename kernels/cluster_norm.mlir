// Scales each row values[offsets[r] : offsets[r + 1]] to length 1. A cluster of 4 blocks shares a
// row, and each block reads the others' sums of squares from their shared memory.
gpu.module @kernels {
  llvm.mlir.global internal @block_sum() {addr_space = 3 : i32, alignment = 4 : i64} : f32

  gpu.func @cluster_norm(%offsets: memref<?xi32>, %values: memref<?xf32>, %out: memref<?xf32>)
      kernel attributes {known_block_size = array<i32: 64, 1, 1>,
                         known_cluster_size = array<i32: 4, 1, 1>} {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c4 = arith.constant 4 : index
    %c64 = arith.constant 64 : index
    %c256 = arith.constant 256 : index
    %zero = arith.constant 0.0 : f32
    %own_slot = llvm.mlir.addressof @block_sum : !llvm.ptr<3>
    %thread = gpu.thread_id x
    %leader = arith.cmpi eq, %thread, %c0 : index
    %rank = gpu.cluster_block_id x
    %rank_start = arith.muli %rank, %c64 : index
    %within = arith.addi %rank_start, %thread : index
    %width = gpu.grid_dim x
    %height = gpu.grid_dim y

    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      // Coordinates count blocks, so four tiles in a line make one row.
      %plane = arith.muli %z, %height : index
      %line = arith.addi %plane, %y : index
      %line_start = arith.muli %line, %width : index
      %tile = arith.addi %line_start, %x : index
      %row = arith.divui %tile, %c4 : index

      %following = arith.addi %row, %c1 : index
      %begin32 = memref.load %offsets[%row] : memref<?xi32>
      %end32 = memref.load %offsets[%following] : memref<?xi32>
      %begin = arith.index_castui %begin32 : i32 to index
      %end = arith.index_castui %end32 : i32 to index
      %first = arith.addi %begin, %within : index
      %partial = scf.for %i = %first to %end step %c256 iter_args(%sum = %zero) -> f32 {
        %value = memref.load %values[%i] : memref<?xf32>
        %square = arith.mulf %value, %value : f32
        %next = arith.addf %sum, %square : f32
        scf.yield %next : f32
      }
      %own_sum = gpu.all_reduce add %partial uniform {} : (f32) -> f32
      scf.if %leader {
        llvm.store %own_sum, %own_slot : f32, !llvm.ptr<3>
      }
      nvvm.cluster.arrive
      nvvm.cluster.wait

      // The loop keeps each block from its next tile, and from exiting, until all have read.
      %row_sum = scf.for %peer = %c0 to %c4 step %c1 iter_args(%sum = %zero) -> f32 {
        %peer32 = arith.index_castui %peer : index to i32
        %peer_slot = nvvm.mapa %own_slot, %peer32 : !llvm.ptr<3> -> !llvm.ptr<7>
        %peer_sum = llvm.load %peer_slot : !llvm.ptr<7> -> f32
        %next = arith.addf %sum, %peer_sum : f32
        scf.yield %next : f32
      }
      %norm = math.sqrt %row_sum : f32
      scf.for %i = %first to %end step %c256 {
        %value = memref.load %values[%i] : memref<?xf32>
        %scaled = arith.divf %value, %norm : f32
        memref.store %scaled, %out[%i] : memref<?xf32>
      }
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}
