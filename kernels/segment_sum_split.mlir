// segment_sum.mlir with two more ops. The longest segments start first, and one that is longer
// than a block's fair share is cut into pieces, whose sums the last of them adds up.
gpu.module @kernels {
  gpu.func @segment_sum_split(
      %offsets: memref<?xi32>, %values: memref<?xf32>, %sums: memref<?xf32>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c128 = arith.constant 128 : index
    %zero = arith.constant 0.0 : f32
    %thread = gpu.thread_id x
    %leader = arith.cmpi eq, %thread, %c0 : index
    %width = gpu.grid_dim x
    %height = gpu.grid_dim y

    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %plane = arith.muli %z, %height : index
      %line = arith.addi %plane, %y : index
      %line_start = arith.muli %line, %width : index
      %segment = arith.addi %line_start, %x : index

      %following = arith.addi %segment, %c1 : index
      %begin32 = memref.load %offsets[%segment] : memref<?xi32>
      %end32 = memref.load %offsets[%following] : memref<?xi32>
      %begin = arith.index_castui %begin32 : i32 to index
      %end = arith.index_castui %end32 : i32 to index
      %from, %to = "clc.split_range"(%begin, %end, %c128) : (index, index, index) -> (index, index)
      %first = arith.addi %from, %thread : index
      %partial = scf.for %i = %first to %to step %c128 iter_args(%sum = %zero) -> f32 {
        %value = memref.load %values[%i] : memref<?xf32>
        %next = arith.addf %sum, %value : f32
        scf.yield %next : f32
      }
      %joined = "clc.join_pieces"(%partial) : (f32) -> f32
      %total = gpu.all_reduce add %joined uniform {} : (f32) -> f32
      scf.if %leader {
        memref.store %total, %sums[%segment] : memref<?xf32>
      }
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}
