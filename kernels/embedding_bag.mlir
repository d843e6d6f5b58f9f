// out[b] = the sum of the rows table[k] over keys[offsets[b] : offsets[b + 1]]. A tile is one bag.
//
// Warp 2, the producer, fetches rows by bulk copies into a ring of 4 slots. Warps 0 and 1, the
// consumers, add them up. Each role has a loop of its own, and both see the same bags in the same
// order, so the producer can be fetching the next bag while the consumers finish this one.
gpu.module @kernels {
  llvm.mlir.global internal @ring() {addr_space = 3 : i32, alignment = 128 : i64}
      : !llvm.array<1024 x f32>
  // For each slot, one mbarrier says that a row has landed, and one that it has been read.
  llvm.mlir.global internal @full() {addr_space = 3 : i32, alignment = 8 : i64}
      : !llvm.array<4 x i64>
  llvm.mlir.global internal @empty() {addr_space = 3 : i32, alignment = 8 : i64}
      : !llvm.array<4 x i64>

  gpu.func @embedding_bag(%offsets: memref<?xi32>, %keys: memref<?xi32>,
                          %table: !llvm.ptr<1> {llvm.align = 16 : i64}, %out: memref<?x256xf32>)
      kernel attributes {known_block_size = array<i32: 96, 1, 1>} {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c4 = arith.constant 4 : index
    %c64 = arith.constant 64 : index
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    %slots = arith.constant 4 : i32
    %consumers = arith.constant 64 : i32
    %row_bytes = arith.constant 1024 : i32
    %patience = arith.constant 10000000 : i32
    %zeros = arith.constant dense<0.0> : vector<4xf32>
    %ring = llvm.mlir.addressof @ring : !llvm.ptr<3>
    %full = llvm.mlir.addressof @full : !llvm.ptr<3>
    %empty = llvm.mlir.addressof @empty : !llvm.ptr<3>
    %thread = gpu.thread_id x
    %thread32 = arith.index_castui %thread : index to i32
    %column = arith.muli %thread, %c4 : index
    %fetcher = arith.cmpi eq, %thread, %c64 : index
    %width = gpu.grid_dim x
    %height = gpu.grid_dim y

    %initialises = arith.cmpi ult, %thread, %c4 : index
    scf.if %initialises {
      %landed = llvm.getelementptr %full[%thread32] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i64
      %read = llvm.getelementptr %empty[%thread32] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i64
      nvvm.mbarrier.init %landed, %one : !llvm.ptr<3>, i32
      nvvm.mbarrier.init %read, %consumers : !llvm.ptr<3>, i32
      nvvm.fence.mbarrier.init
    }
    gpu.barrier

    // The producer. Both loops carry the number of rows so far, which names the slot and its phase.
    %fetched = "clc.persistent_loop"(%zero) ({
    ^bb0(%x: index, %y: index, %z: index, %before: i32):
      %plane = arith.muli %z, %height : index
      %line = arith.addi %plane, %y : index
      %line_start = arith.muli %line, %width : index
      %bag = arith.addi %line_start, %x : index

      %following = arith.addi %bag, %c1 : index
      %begin32 = memref.load %offsets[%bag] : memref<?xi32>
      %end32 = memref.load %offsets[%following] : memref<?xi32>
      %begin = arith.index_castui %begin32 : i32 to index
      %end = arith.index_castui %end32 : i32 to index
      // One thread does it all. The rest of its warp gets an empty range.
      %own_end = arith.select %fetcher, %end, %begin : index
      %after = scf.for %i = %begin to %own_end step %c1 iter_args(%count = %before) -> i32 {
        %slot = arith.remui %count, %slots : i32
        %lap = arith.divui %count, %slots : i32
        %phase = arith.andi %lap, %one : i32
        %landed = llvm.getelementptr %full[%slot] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i64
        %read = llvm.getelementptr %empty[%slot] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i64
        // On the first lap this waits for the phase before the first, which counts as over.
        %previous_phase = arith.xori %phase, %one : i32
        nvvm.mbarrier.try_wait.parity %read, %previous_phase, %patience : !llvm.ptr<3>, i32, i32

        %key = memref.load %keys[%i] : memref<?xi32>
        %from = llvm.getelementptr %table[%key]
            : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, !llvm.array<256 x f32>
        %to = llvm.getelementptr %ring[%slot]
            : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, !llvm.array<256 x f32>
        nvvm.mbarrier.arrive.expect_tx %landed, %row_bytes : !llvm.ptr<3>, i32
        nvvm.cp.async.bulk.shared.cluster.global %to, %from, %landed, %row_bytes
            : !llvm.ptr<3>, !llvm.ptr<1>
        %next = arith.addi %count, %one : i32
        scf.yield %next : i32
      }
      "clc.yield"(%after) : (i32) -> ()
    }) {warps = array<i32: 2, 1>, issuer, stages = 2 : i32} : (i32) -> i32

    // The consumers. Each thread adds up four columns.
    %added = "clc.persistent_loop"(%zero) ({
    ^bb0(%x: index, %y: index, %z: index, %before: i32):
      %plane = arith.muli %z, %height : index
      %line = arith.addi %plane, %y : index
      %line_start = arith.muli %line, %width : index
      %bag = arith.addi %line_start, %x : index

      %following = arith.addi %bag, %c1 : index
      %begin32 = memref.load %offsets[%bag] : memref<?xi32>
      %end32 = memref.load %offsets[%following] : memref<?xi32>
      %begin = arith.index_castui %begin32 : i32 to index
      %end = arith.index_castui %end32 : i32 to index
      %after, %total = scf.for %i = %begin to %end step %c1
          iter_args(%count = %before, %sum = %zeros) -> (i32, vector<4xf32>) {
        %slot = arith.remui %count, %slots : i32
        %lap = arith.divui %count, %slots : i32
        %phase = arith.andi %lap, %one : i32
        %landed = llvm.getelementptr %full[%slot] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i64
        %read = llvm.getelementptr %empty[%slot] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i64
        nvvm.mbarrier.try_wait.parity %landed, %phase, %patience : !llvm.ptr<3>, i32, i32

        %from = llvm.getelementptr %ring[%slot, %thread32]
            : (!llvm.ptr<3>, i32, i32) -> !llvm.ptr<3>, !llvm.array<64 x vector<4xf32>>
        %part = llvm.load %from {alignment = 16 : i64} : !llvm.ptr<3> -> vector<4xf32>
        // Orders this read before the bulk copy that will overwrite the slot.
        nvvm.fence.proxy {kind = #nvvm.proxy_kind<async.shared>, space = #nvvm.shared_space<cta>}
        nvvm.mbarrier.arrive %read : !llvm.ptr<3>
        %next_sum = arith.addf %sum, %part : vector<4xf32>
        %next = arith.addi %count, %one : i32
        scf.yield %next, %next_sum : i32, vector<4xf32>
      }
      vector.store %total, %out[%bag, %column] {alignment = 16} : memref<?x256xf32>, vector<4xf32>
      "clc.yield"(%after) : (i32) -> ()
    }) {warps = array<i32: 0, 2>, stages = 2 : i32} : (i32) -> i32
    gpu.return
  }
}
