// As ragged.mlir, but keys are looked up in a 96 KiB table that a block copies to shared memory.
!shared_bytes = memref<?xi8, #gpu.address_space<workgroup>>
!shared_table = memref<24576xf32, #gpu.address_space<workgroup>>

gpu.module @workloads {
  gpu.func @ragged_table(%offsets: memref<?xi32>, %keys: memref<?xi32>, %table: memref<?xf32>,
                         %out: memref<?xf32>)
      kernel attributes {known_block_size = array<i32: 256, 1, 1>,
                         clc.dynamic_shared_memory = 98304 : i32} {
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

    %c1024 = arith.constant 1024 : index
    %c24576 = arith.constant 24576 : index
    %entries = arith.constant dense<24576> : vector<4xi32>
    %bytes = gpu.dynamic_shared_memory : !shared_bytes
    %copy = memref.view %bytes[%c0][] : !shared_bytes to !shared_table
    %within = arith.muli %thread, %c4 : index
    scf.for %i = %within to %c24576 step %c1024 {
      %four = vector.load %table[%i] {alignment = 16} : memref<?xf32>, vector<4xf32>
      vector.store %four, %copy[%i] {alignment = 16} : !shared_table, vector<4xf32>
    }
    gpu.barrier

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
        %wrapped = arith.remui %four, %entries : vector<4xi32>
        %places = arith.index_castui %wrapped : vector<4xi32> to vector<4xindex>
        %k0 = vector.extract %places[0] : index from vector<4xindex>
        %k1 = vector.extract %places[1] : index from vector<4xindex>
        %k2 = vector.extract %places[2] : index from vector<4xindex>
        %k3 = vector.extract %places[3] : index from vector<4xindex>
        %v0 = memref.load %copy[%k0] : !shared_table
        %v1 = memref.load %copy[%k1] : !shared_table
        %v2 = memref.load %copy[%k2] : !shared_table
        %v3 = memref.load %copy[%k3] : !shared_table
        %two = arith.addf %v0, %v1 : f32
        %three = arith.addf %two, %v2 : f32
        %term = arith.addf %three, %v3 : f32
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
