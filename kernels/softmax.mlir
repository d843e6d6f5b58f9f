// A softmax of each row logits[offsets[r] : offsets[r + 1]]. A tile is one row.
gpu.module @kernels {
  gpu.func @softmax(%offsets: memref<?xi32>, %logits: memref<?xf32>, %out: memref<?xf32>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %c1 = arith.constant 1 : index
    %c128 = arith.constant 128 : index
    %zero = arith.constant 0.0 : f32
    %lowest = arith.constant 0xFF800000 : f32
    %thread = gpu.thread_id x
    %width = gpu.grid_dim x
    %height = gpu.grid_dim y

    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %plane = arith.muli %z, %height : index
      %line = arith.addi %plane, %y : index
      %line_start = arith.muli %line, %width : index
      %row = arith.addi %line_start, %x : index

      %following = arith.addi %row, %c1 : index
      %begin32 = memref.load %offsets[%row] : memref<?xi32>
      %end32 = memref.load %offsets[%following] : memref<?xi32>
      %begin = arith.index_castui %begin32 : i32 to index
      %end = arith.index_castui %end32 : i32 to index
      %first = arith.addi %begin, %thread : index

      // Subtracting the row's maximum keeps exp from overflowing.
      %own_max = scf.for %i = %first to %end step %c128 iter_args(%max = %lowest) -> f32 {
        %logit = memref.load %logits[%i] : memref<?xf32>
        %next = arith.maxnumf %max, %logit : f32
        scf.yield %next : f32
      }
      %row_max = gpu.all_reduce maxnumf %own_max uniform {} : (f32) -> f32

      %own_sum = scf.for %i = %first to %end step %c128 iter_args(%sum = %zero) -> f32 {
        %logit = memref.load %logits[%i] : memref<?xf32>
        %shifted = arith.subf %logit, %row_max : f32
        %weight = math.exp %shifted : f32
        memref.store %weight, %out[%i] : memref<?xf32>
        %next = arith.addf %sum, %weight : f32
        scf.yield %next : f32
      }
      %row_sum = gpu.all_reduce add %own_sum uniform {} : (f32) -> f32

      scf.for %i = %first to %end step %c128 {
        %weight = memref.load %out[%i] : memref<?xf32>
        %share = arith.divf %weight, %row_sum : f32
        memref.store %share, %out[%i] : memref<?xf32>
      }
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}
