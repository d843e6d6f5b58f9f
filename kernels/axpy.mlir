// ys += a * xs. A tile is 1,024 elements: one 16-byte vector for each thread.
gpu.module @kernels {
  gpu.func @axpy(%a: f32, %xs: memref<?xf32>, %ys: memref<?xf32>) kernel
      attributes {known_block_size = array<i32: 256, 1, 1>} {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c4 = arith.constant 4 : index
    %c1024 = arith.constant 1024 : index
    %size = memref.dim %ys, %c0 : memref<?xf32>
    %thread = gpu.thread_id x
    %within = arith.muli %thread, %c4 : index
    %a4 = vector.broadcast %a : f32 to vector<4xf32>
    %width = gpu.grid_dim x
    %height = gpu.grid_dim y

    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %plane = arith.muli %z, %height : index
      %line = arith.addi %plane, %y : index
      %line_start = arith.muli %line, %width : index
      %tile = arith.addi %line_start, %x : index

      %tile_start = arith.muli %tile, %c1024 : index
      %begin = arith.addi %tile_start, %within : index
      %end = arith.addi %begin, %c4 : index
      %whole = arith.cmpi ule, %end, %size : index
      scf.if %whole {
        %x4 = vector.load %xs[%begin] {alignment = 16} : memref<?xf32>, vector<4xf32>
        %y4 = vector.load %ys[%begin] {alignment = 16} : memref<?xf32>, vector<4xf32>
        %sum4 = vector.fma %a4, %x4, %y4 : vector<4xf32>
        vector.store %sum4, %ys[%begin] {alignment = 16} : memref<?xf32>, vector<4xf32>
      } else {
        // The last few elements, if any are left for this thread.
        scf.for %i = %begin to %size step %c1 {
          %x1 = memref.load %xs[%i] : memref<?xf32>
          %y1 = memref.load %ys[%i] : memref<?xf32>
          %scaled = arith.mulf %a, %x1 : f32
          %sum1 = arith.addf %scaled, %y1 : f32
          memref.store %sum1, %ys[%i] : memref<?xf32>
        }
      }
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}
