// A sum for each warp of each segment. Offsets count vectors of four keys.
gpu.module @workloads {
  gpu.func @ragged(%offsets: memref<?xi32>, %keys: memref<?xi32>, %out: memref<?xf32>)
      kernel attributes {known_block_size = array<i32: 256, 1, 1>} {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c4 = arith.constant 4 : index
    %c5 = arith.constant 5 : index
    %c8 = arith.constant 8 : index
    %c32 = arith.constant 32 : index
    %one = arith.constant 1 : i32
    %half_warp = arith.constant 16 : i32
    %lanes = arith.constant 32 : i32
    %threads = arith.constant 256 : i32
    %zero = arith.constant 0.0 : f32
    %thread = gpu.thread_id x
    %thread32 = arith.index_castui %thread : index to i32
    %warp = arith.divui %thread, %c32 : index
    %lane = arith.remui %thread, %c32 : index
    %leader = arith.cmpi eq, %lane, %c0 : index
    "clc.persistent_loop"() ({
    ^bb0(%tile: index, %y: index, %z: index):
      %following = arith.addi %tile, %c1 : index
      %begin = memref.load %offsets[%tile] : memref<?xi32>
      %end = memref.load %offsets[%following] : memref<?xi32>
      %first = arith.addi %begin, %thread32 : i32
      %partial = scf.for unsigned %i = %first to %end step %threads
          iter_args(%sum = %zero) -> f32 : i32 {
        %vector = arith.index_castui %i : i32 to index
        %word = arith.muli %vector, %c4 : index
        %four = vector.load %keys[%word] {alignment = 16} : memref<?xi32>, vector<4xi32>
        %mixed = vector.reduction <xor>, %four : vector<4xi32> into i32
        %term = arith.uitofp %mixed : i32 to f32
        %next = arith.addf %sum, %term : f32
        scf.yield %next : f32
      } {loop_annotation = #llvm.loop_annotation<unroll = <count = 4 : i32>>}
      %total, %_ = scf.for %step = %c0 to %c5 step %c1
          iter_args(%sum = %partial, %distance = %half_warp) -> (f32, i32) {
        %other, %valid = gpu.shuffle xor %sum, %distance, %lanes : f32
        %next = arith.addf %sum, %other : f32
        %halved = arith.shrui %distance, %one : i32
        scf.yield %next, %halved : f32, i32
      }
      scf.if %leader {
        %start = arith.muli %tile, %c8 : index
        %place = arith.addi %start, %warp : index
        memref.store %total, %out[%place] : memref<?xf32>
      }
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}
