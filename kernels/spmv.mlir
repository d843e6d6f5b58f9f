// product = A * vector, for A in CSR form. A tile is 4 rows, with 32 threads on each. In a
// power-law matrix a few rows hold most of the entries.
gpu.module @kernels {
  gpu.func @spmv(%offsets: memref<?xi32>, %columns: memref<?xi32>, %values: memref<?xf32>,
                 %vector: memref<?xf32>, %product: memref<?xf32>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c4 = arith.constant 4 : index
    %c5 = arith.constant 5 : index
    %c32 = arith.constant 32 : index
    %one = arith.constant 1 : i32
    %lanes = arith.constant 32 : i32
    %zero = arith.constant 0.0 : f32
    %rows = memref.dim %product, %c0 : memref<?xf32>
    %thread = gpu.thread_id x
    %group = arith.divui %thread, %c32 : index
    %lane = arith.remui %thread, %c32 : index
    %leader = arith.cmpi eq, %lane, %c0 : index
    %width = gpu.grid_dim x
    %height = gpu.grid_dim y

    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %plane = arith.muli %z, %height : index
      %line = arith.addi %plane, %y : index
      %line_start = arith.muli %line, %width : index
      %tile = arith.addi %line_start, %x : index

      %first_row = arith.muli %tile, %c4 : index
      %row = arith.addi %first_row, %group : index
      %exists = arith.cmpi ult, %row, %rows : index
      scf.if %exists {
        %following = arith.addi %row, %c1 : index
        %begin32 = memref.load %offsets[%row] : memref<?xi32>
        %end32 = memref.load %offsets[%following] : memref<?xi32>
        %begin = arith.index_castui %begin32 : i32 to index
        %end = arith.index_castui %end32 : i32 to index
        %first = arith.addi %begin, %lane : index
        %partial = scf.for %i = %first to %end step %c32 iter_args(%sum = %zero) -> f32 {
          %column32 = memref.load %columns[%i] : memref<?xi32>
          %column = arith.index_castui %column32 : i32 to index
          %entry = memref.load %values[%i] : memref<?xf32>
          %factor = memref.load %vector[%column] : memref<?xf32>
          %term = arith.mulf %entry, %factor : f32
          %next = arith.addf %sum, %term : f32
          scf.yield %next : f32
        }
        // A butterfly over 32 lanes, which also suits each half of a 64-wide wave.
        %total, %_ = scf.for %step = %c0 to %c5 step %c1
            iter_args(%sum = %partial, %distance = %one) -> (f32, i32) {
          %other, %valid = gpu.shuffle xor %sum, %distance, %lanes : f32
          %next = arith.addf %sum, %other : f32
          %twice = arith.shli %distance, %one : i32
          scf.yield %next, %twice : f32, i32
        }
        scf.if %leader {
          memref.store %total, %product[%row] : memref<?xf32>
        }
      }
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}
